"""A script: start a session with ONNX Runtime's log on. `explain` runs it and reads the log."""

import faulthandler
import pickle
import sys

_TIMEOUT_S = 60
_INFO_LEVEL = 1
_IDENTITY = (
    b'\x08\x07:7\n\x10\n\x01x\x12\x01y"\x08Identity\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x04\n\x00\x10\r"
)
"""A model of one node, for when the question is only whether a provider loads."""


def main() -> None:
    """Start the session that standard input describes, as a pickle."""
    # This timer ends the process even while native code holds the interpreter.
    faulthandler.dump_traceback_later(_TIMEOUT_S, exit=True)
    sys.path[:], model, providers, level, plugins = pickle.load(sys.stdin.buffer)
    import onnxruntime

    for name, library in plugins.items():
        onnxruntime.register_execution_provider_library(name, library)
    if model and "CUDAExecutionProvider" in providers and hasattr(onnxruntime, "preload_dlls"):
        # The program may have had CUDA's libraries from another package that it imported.
        onnxruntime.preload_dlls()
    onnxruntime.set_default_logger_severity(_INFO_LEVEL)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _INFO_LEVEL, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(level)
    onnxruntime.InferenceSession(model or _IDENTITY, options, providers=list(providers.items()))


if __name__ == "__main__":
    main()
