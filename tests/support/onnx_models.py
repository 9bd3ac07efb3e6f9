"""Small ONNX models, profiles written by hand, and a real second provider."""

import json
import os

import numpy as np
import onnx
import onnx.parser
import pytest

from support.programs import ROOT

CPU, CUDA, WEBGPU = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "WebGpu"))


def model(text, opset=17, **weights):
    """A model from ONNX's own syntax. A weight is an array, or a shape to fill at random."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1]>'
    made = onnx.parser.parse_model(f"{header} main {text}")
    random = np.random.default_rng(0)
    for name, it in weights.items():
        array = random.random(it, np.float32) if isinstance(it, tuple) else np.asarray(it)
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def saved(folder, made, name="model.onnx", **options):
    onnx.save(made, folder / name, **options)
    return folder / name


def mlp():
    """The optimiser makes one node of the first three."""
    return model(
        """(float[N, 64] x) => (float[N, 64] y) {
            [project] a = MatMul(x, w)
            [bias] b = Add(a, c)
            [clip] d = Relu(b)
            [scale] y = Softmax(d)
        }""",
        w=(64, 64),
        c=(64,),
    )


def loop():
    """Its unnamed nodes get the same names in the body as outside it."""
    return model(
        """(float[32, 32] x, int64 n) => (float[32, 32] y) {
            a = MatMul(x, w)
            y = Loop(n, "", a) <body = body (int64 i, bool go, float[32, 32] v)
                => (bool more, float[32, 32] out) {
                m = MatMul(v, w)
                out = Tanh(m)
                more = Identity(go)
            }>
        }""",
        w=(32, 32),
    )


def split():
    """WebGPU has no Normalizer, and works out the Reshape's shape on the CPU."""
    return model(
        """(float[N, 128] x) => (float[N, M] y) {
            [square] a = Mul(x, x)
            [shape] s = Shape(a)
            [rows] n = Gather(s, first)
            [join] t = Concat<axis = 0>(n, rest)
            [reshape] b = Reshape(a, t)
            [norm] c = ai.onnx.ml.Normalizer<norm = "L2">(b)
            [clip] y = Relu(c)
        }""",
        first=[0],
        rest=[-1],
    )


def webgpu_environment():
    """For a process that is to find WebGPU on a software adapter."""
    vulkan = ROOT / "build" / "vulkan"
    drivers = sorted(vulkan.glob("share/vulkan/icd.d/lvp_icd*.json"))
    if not drivers:
        pytest.skip("needs a Vulkan driver; .ci/install-vulkan installs one")
    # Only the loader is put on the path, so that the folder's other libraries replace none.
    return os.environ | {
        "VK_ICD_FILENAMES": str(drivers[0]),
        "LD_PRELOAD": str(vulkan / "lib" / "libvulkan.so.1"),
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    }


def event(category, name, ts, dur, pid=7, tid=7, **args):
    return {"cat": category, "pid": pid, "tid": tid, "dur": dur, "ts": ts, "ph": "X"} | {
        "name": name,
        "args": args,
    }


def node(name, op, ts, dur, provider=CPU, takes=(("float", [4, 8]),), gives=None, **more):
    """As the runtime writes it: in microseconds, with numbers as strings."""
    return event(
        "Node",
        f"{name}_kernel_time",
        ts,
        dur,
        op_name=op,
        provider=provider,
        input_type_shape=[{dtype: shape} for dtype, shape in takes],
        output_type_shape=[{dtype: shape} for dtype, shape in gives or takes],
        **{"output_size": "128", "parameter_size": "0", "activation_size": "128"} | more,
    )


def run(ts, dur):
    return event("Session", "model_run", ts, dur)


def profile_file(folder, events, name="profile.json"):
    creation = [
        event("Session", "model_loading_uri", 0, 30),
        event("Session", "session_initialization", 30, 60),
    ]
    (folder / name).write_text(json.dumps([*creation, *events]))
    return folder / name


def by_name(rows):
    return {row["name"]: row for row in rows}


def notes_of(data):
    return {note["kind"]: note["message"] for note in data["notes"]}


def balances(data):
    return sum(op["true_ns"] for op in data["ops"]) == sum(it["span_ns"] for it in data["threads"])
