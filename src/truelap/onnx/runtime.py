"""Making ONNX Runtime sessions: which providers, with which options."""

import importlib
import pkgutil
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import onnxruntime

from truelap.capture.sources.ort.explain import Explainer, Providers, plugin_libraries
from truelap.errors import TruelapError
from truelap.model.onnx.sessions import CPU, accelerators, short_provider
from truelap.onnx.inputs.graph import Graph
from truelap.onnx.job import LEVELS, Job

_BY_DEFAULT = ("CUDA", "ROCM", "Dml", "CANN", "WebGpu", "CoreML", "OpenVINO")
"""In order of preference. TensorRT, MIGraphX and the like can build for minutes."""
_PLUGIN_PACKAGES = "onnxruntime_ep_"
_ALIASES = {"directml": "dml", "trt": "tensorrt"}
_FATAL = 4
_NOISE = re.compile(
    r"""\[ONNXRuntimeError\]\ :\ \d+\ :\ \w+\ :\  | Load\ model\ from\ .*?\ failed:
    | \S*\w\.(?:cc|h|cpp|cu):\d+\s  # a place in the source, and then perhaps its function
      (?: [^()]*?::[^()\s]*\((?:[^()]|\([^()]*\))*\) (?:::<.*?\)>)* (?:\ const)?
          (?:\ \[with\ [^\]]*\])? )?""",
    re.VERBOSE,
)


class Runtime:
    """Gives sessions of one model that differ only in what they record."""

    def __init__(self, job: Job, graph: Graph, options: Any = None) -> None:
        self._job, self._graph, self._options = job, graph, options
        self._explainer = Explainer()
        self.unavailable: dict[str, str] = {}
        """The providers that were wanted and did not load, and why."""
        has_own = options is not None and getattr(options, "has_providers", bool)()
        if options is None:
            _register_plugins(job)
        self.providers = {} if has_own and not job.providers else _providers(job)

    def first_session(self) -> tuple[Any, int]:
        """A session and the time to create it. Later ones ask only for what loaded."""
        available, error = onnxruntime.get_available_providers(), None
        wanted = self.providers
        self.providers = {name: it for name, it in wanted.items() if name in available}
        if "CUDAExecutionProvider" in self.providers and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()
        try:
            session, ns = self._timed_session()
        except TruelapError as failure:
            if not accelerators(self.providers):
                raise
            # If the CPU cannot load the model either, that is the error to give.
            self.providers, error = {CPU: {}}, plain(failure.__cause__ or failure)
            session, ns = self._timed_session()
        loaded = session.get_providers()
        self.providers = {name: it for name, it in self.providers.items() if name in loaded}
        self.unavailable = {
            name: self._explainer.why_unavailable(name, available, error)
            for name in wanted
            if name not in loaded
        }
        if self._job.providers and len(self.unavailable) == len(wanted):
            name, why = next(iter(self.unavailable.items()))
            raise TruelapError(
                f"{name} did not load: {why.rstrip('.')}. Install what it needs, or add "
                "--provider cpu to go on without it"
            )
        return session, ns

    def session(self, **settings: Any) -> Any:
        """Keywords set attributes of the session's options."""
        with self._with_options(settings) as options:
            try:
                return onnxruntime.InferenceSession(
                    str(self._job.path),
                    options,
                    providers=list(self.providers.items()) or None,
                    enable_fallback=0,
                )
            except Exception as error:
                raise TruelapError(self._load_failure(plain(error))) from error

    def save_optimized(self, path: Path) -> None:
        """Weights that the model keeps outside its file stay outside."""
        entries = {}
        if self._graph.has_external_data and self._options is None:
            entries["session.optimized_model_external_initializers_file_name"] = f"{path.name}.data"
        self.session(optimized_model_filepath=str(path), entries=entries)

    def why_on_cpu(self, loaded: list[str], level: int) -> dict[str, str]:
        """The runtime's reasons for the nodes that it leaves on the CPU."""
        providers = {name: self.providers.get(name, {}) for name in loaded}
        plugins = plugin_libraries(onnxruntime)
        return self._explainer.why_on_cpu(str(self._job.path), providers, level, plugins)

    def _timed_session(self) -> tuple[Any, int]:
        start = time.perf_counter_ns()
        return self.session(), time.perf_counter_ns() - start

    @contextmanager
    def _with_options(self, settings: dict[str, Any]) -> Iterator[Any]:
        """A user's options cannot be copied, so they are changed and then put back."""
        job, options = self._job, self._options or onnxruntime.SessionOptions()
        for key, value in settings.pop("entries", {}).items():
            options.add_session_config_entry(key, value)
        # Errors come back as exceptions, and most are only guesses that were wrong.
        settings = {"enable_profiling": False, "log_severity_level": _FATAL} | settings
        if job.threads:
            settings["intra_op_num_threads"] = job.threads
        if job.optimize:
            level = onnxruntime.GraphOptimizationLevel(LEVELS[job.optimize])
            settings["graph_optimization_level"] = level
        before = {name: getattr(options, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(options, name, value)
            yield options
        finally:
            for name, value in before.items():
                setattr(options, name, value)

    def _load_failure(self, cause: str) -> str:
        runtime, step = f"ONNX Runtime {onnxruntime.__version__}", ""
        if re.search(r"(?i)opset|IR version", cause):
            opsets = ", ".join(f"{domain} {it}" for domain, it in self._graph.opsets.items())
            step = f" The model's opset is {opsets}: upgrade onnxruntime, or export an older one."
        elif re.search("not a registered|Could not find an implementation", cause):
            step = " Try another --provider, or register the operator through session_options=."
        return f"{runtime} cannot load it: {cause.rstrip('.')}.{step}"


def plain(error: BaseException) -> str:
    """The runtime's message on one line, without its C++ places and signatures."""
    return " ".join(_NOISE.sub("", str(error)).split()) or type(error).__name__


def _register_plugins(job: Job) -> None:
    """Those of the caller's process, and any that is installed as a package."""
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        return
    libraries = dict(job.plugins)
    for package in pkgutil.iter_modules():
        if package.name.startswith(_PLUGIN_PACKAGES):
            with suppress(Exception):
                plugin = importlib.import_module(package.name)
                libraries.setdefault(plugin.get_ep_name(), plugin.get_library_path())
    for name, library in libraries.items():
        with suppress(Exception):
            onnxruntime.register_execution_provider_library(name, library)


def _providers(job: Job) -> Providers:
    available = onnxruntime.get_available_providers()
    if not job.providers:
        usable = {short_provider(it): it for it in available if not _is_emulated(it)}
        return {next((usable[it] for it in _BY_DEFAULT if it in usable), CPU): {}}
    known = {
        short_provider(it).lower(): it for it in (*onnxruntime.get_all_providers(), *available)
    }
    chosen = {}
    for given, options in job.providers.items():
        key = given.lower().removesuffix("executionprovider")
        name = known.get(_ALIASES.get(key, key))
        if name is None and not given.endswith("ExecutionProvider"):
            here = ", ".join(map(short_provider, available))
            raise TruelapError(f"there is no provider {given!r}; this ONNX Runtime has {here}")
        chosen[name or given] = dict(options)
    return chosen


def _is_emulated(provider: str) -> bool:
    """WebGPU on a software adapter is far slower than the CPU's own kernels."""
    devices = [
        it for it in getattr(onnxruntime, "get_ep_devices", list)() if it.ep_name == provider
    ]
    on_cpu = bool(devices) and all(it.device.type.name == "CPU" for it in devices)
    return on_cpu and short_provider(provider) == "WebGpu"
