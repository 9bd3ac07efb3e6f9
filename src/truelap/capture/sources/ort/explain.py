"""Finds the runtime's reasons for leaving a node on the CPU, or for not loading a provider.

It gives them only to its global logger, whose level and callback cannot be read, and so could
not be put back. Another process therefore starts the same session again, with its log on.
"""

import mmap
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from truelap.model.onnx.sessions import CPU, DEEMED_FASTER, short_provider
from truelap.model.stored.run_folder import unrecorded_environment

Providers = dict[str, dict[str, str]]
"""Each provider's name, in order, with its options."""

_PICKS_KERNELS = {"CANN", "CUDA", "Dml", "ROCM", "WebGpu", "Xnnpack"}
"""Providers worth asking. Others compile the graph, perhaps for minutes, and give no reasons."""
_PLACEMENT_IS_OVER = "Saving initialized tensors"
_PREFIX = re.compile(r"^.*?\[(?P<level>[VIWEF]):onnxruntime:[^\]]*\]\s*")
_COLOUR = re.compile(r"\x1b\[[\d;]*m|\0")
_REFUSED = re.compile(r"(?P<why>.*Op type: (?P<op>\S+)) node name: ?(?P<node>.*)")
_PREFERRED = re.compile(r"Force fallback to CPU execution for node:? (?P<node>.*?) ?because ")
_FORCED = re.compile(r"Force CPU execution for node: (?P<node>.+)")


class Explainer:
    """Asks the runtime for its reasons, once for each model and choice of providers."""

    def __init__(self) -> None:
        self._on_cpu: dict[tuple[int, str], dict[str, str]] = {}
        self._unavailable: dict[str, str] = {}

    def why_on_cpu(
        self, model: str | bytes, providers: Providers, level: int, plugins: Mapping[str, str]
    ) -> dict[str, str]:
        """Return the reasons as `SessionInfo` holds them, or none if the second session fails."""
        quick = {
            name: own for name, own in providers.items() if short_provider(name) in _PICKS_KERNELS
        }
        key = (hash(model), repr((quick, level)))
        if quick and key not in self._on_cpu:
            log = _read_log(model, quick, level, plugins)
            self._on_cpu[key] = reasons_in(text for _, text in log)
        return self._on_cpu.get(key, {})

    def why_unavailable(self, name: str, available: Sequence[str], error: str | None) -> str:
        """Return why a provider did not load. `error` is what the runtime raised, if anything."""
        if name not in available:
            others = ", ".join(map(short_provider, available))
            return f"this build of ONNX Runtime does not have it, only {others}"
        if error:
            return " ".join(error.split())
        if name not in self._unavailable:
            log = _read_log(None, {name: {}}, 0, {})
            complaints = [text for level, text in log if level in "WEF"]
            self._unavailable[name] = next(iter(complaints), "ONNX Runtime went on without it")
        return self._unavailable[name]


def reasons_in(messages: Iterable[str]) -> dict[str, str]:
    """Return the reasons in a log, less the nodes' names, so that like ones add up."""
    reasons = {}
    for message in messages:
        if found := _REFUSED.match(message):
            reasons[f"op {found['op']}"] = found["why"]
        elif found := _PREFERRED.search(message):
            reasons[f"node {found['node']}"] = f"the CPU is {DEEMED_FASTER}"
        elif found := _FORCED.search(message):
            reasons[f"node {found['node']}"] = "the provider's options force it onto the CPU"
    return reasons


def named_providers(providers: Any, options: Any) -> Providers:
    """Read the arguments of `InferenceSession`. What it would refuse is left for it to refuse."""
    named: Providers = {}
    with suppress(TypeError, ValueError, IndexError, KeyError):
        for place, provider in enumerate(providers if isinstance(providers, list | tuple) else ()):
            name, own = (provider, {}) if isinstance(provider, str) else provider
            given = dict(options[place] if options else own)
            named.setdefault(name, {str(key): str(value) for key, value in given.items()})
    return named


def plugin_libraries(runtime: ModuleType) -> dict[str, str]:
    """Return the library of each provider that has been registered as a plugin."""
    devices: list[Any] = getattr(runtime, "get_ep_devices", list)()
    paths = {device.ep_name: device.ep_metadata.get("library_path") for device in devices}
    return {name: path for name, path in paths.items() if path}


def ran_on_cpu(profile: Path) -> bool:
    """Return whether any node in a profile ran on the CPU."""
    return _matches(profile, f'"{CPU}"')


def has_kernels(profile: Path) -> bool:
    """Return whether a profile has CUDA's kernels, which takes a build with CUDA profiling."""
    return _matches(profile, r'"cat"\s*:\s*"Kernel"')


def _matches(profile: Path, pattern: str) -> bool:
    with profile.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return bool(re.search(pattern.encode(), text))


def _read_log(
    model: str | bytes | None, providers: Providers, level: int, plugins: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield a second session's log levels and messages, until weights would go to the device."""
    if getattr(sys, "frozen", False) or not sys.executable:
        return
    question = (sys.path, model, providers, level, dict(plugins))
    with (
        suppress(OSError),
        subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("second_session.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=unrecorded_environment() | {"ORT_DISABLE_TELEMETRY": "1", "TRUELAP_DISABLE": "1"},
        ) as child,
    ):
        assert child.stdin
        assert child.stderr
        try:
            with child.stdin:
                pickle.dump(question, child.stdin)
            for raw in child.stderr:
                line = _COLOUR.sub("", raw.decode(errors="replace")).strip()
                if _PLACEMENT_IS_OVER in line:
                    break
                if found := _PREFIX.match(line):
                    yield found["level"], line[found.end() :]
        finally:
            child.kill()
