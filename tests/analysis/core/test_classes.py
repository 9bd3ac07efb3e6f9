"""Classes of device work, and the short names of kernels."""

import pytest

import truelap
from support.traces import US, Trace, micros
from truelap.base.names import kernel_labels, short_name

ELEMENTWISE = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{}, std::array<char*, 3ul> >"
    "(int, at::native::{}, std::array<char*, 3ul>)"
)


def elementwise(functor):
    return ELEMENTWISE.replace("{}", functor)


@pytest.mark.parametrize(
    ("op", "kernel", "expected"),
    [
        ("aten::cudnn_convolution", "volta_sgemm_64x64_nn", "convolution"),
        ("aten::addmm", elementwise("direct_copy_kernel_cuda"), "matmul"),
        ("aten::_scaled_mm", "k", "matmul"),
        ("aten::_flash_attention_forward", "k", "attention"),
        ("aten::native_layer_norm", "k", "normalisation"),
        ("aten::_softmax", "k", "reduction"),
        ("aten::index_select", "k", "indexing"),
        ("aten::_fused_adamw_", "k", "optimiser"),
        ("aten::mul", elementwise("MulFunctor<float>"), "elementwise"),
        ("aten::copy_", elementwise("direct_copy_kernel_cuda"), "copy"),
        ("symm_mem::one_shot_all_reduce", "k", "communication"),
        ("c10d::allgather_", elementwise("direct_copy_kernel_cuda"), "copy"),
        ("conv_net_step", "gemm_fusion_dot_3", "matmul"),
        ("CompiledFunction", "Cijk_Alik_Bljk_BBS_BH_MT256x192x64", "matmul"),
        ("CompiledFunction", "sm80_xmma_fprop_implicit_gemm_tf32f32", "convolution"),
        ("CompiledFunction", "fmha_cutlassF_f32_aligned_64x64_rf_sm80", "attention"),
        ("CompiledFunction", "triton_red_fused_native_layer_norm_2", "normalisation"),
        ("CompiledFunction", "triton_poi_fused_convolution_relu_1", "elementwise"),
        ("CompiledFunction", "triton_poi_fused_all_reduce_mul_0", "elementwise"),
        ("aten::sum", "warp_all_reduce_kernel", "reduction"),
        ("f", "block_allreduce_max", "reduction"),
        ("f", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "communication"),
        ("f", "all-reduce.3", "communication"),
        ("f", "loop_convert_fusion", "elementwise"),
        ("f", "input_reduce_fusion", "reduction"),
        ("f", "ynn_fusion.6", "matmul"),
        ("f", "my_kernel", "other"),
    ],
)
def test_the_operator_decides_where_it_can_and_else_the_kernels_name(op, kernel, expected):
    profile = Trace().launch(op, 0, (10, 20), name=kernel).load()
    assert profile.to_dict()["classes"] == [{"name": expected, "calls": 1, "device_ns": 10 * US}]


def test_an_optimisers_arithmetic_is_the_optimisers():
    trace = Trace().scope("Optimizer.step#SGD.step", 100, 200)
    for at, length in ((0, 10), (110, 30)):
        trace.launch("aten::add_", at, (at + 10, at + 10 + length), name=elementwise("Add"))
    assert micros(trace.load(), "device_ns", by="class") == {"optimiser": 30, "elementwise": 10}


def test_little_real_work_is_left_unclassed(shared):
    paths = [*shared.glob("traces/[kpt]*/*.*"), *shared.glob("samples/[fpx]*/**/*.[gp][zb]")]
    assert len(paths) > 15
    for path in paths:
        classes = micros(truelap.load(path), "device_ns", by="class")
        assert classes.get("other", 0) < sum(classes.values()) / 10, path


def test_a_kernel_credits_each_operator_that_launched_it(tmp_path):
    trace = Trace().launch("aten::mm", 0, (10, 40), name="gemm")
    trace.launch("aten::addmm", 10, (40, 50), name="gemm")
    assert "from aten::mm (75%), aten::addmm (25%)" in trace.load().render(by="kernel")
    for rank in range(2):
        trace.write(tmp_path / f"rank-{rank}.json")
    [ops] = truelap.load(tmp_path).ops(by="kernel")["ops"].to_list()
    assert ops == [{"op": "aten::mm", "ns": 60 * US}, {"op": "aten::addmm", "ns": 20 * US}]


def test_like_kernels_get_distinct_short_names():
    functors = ("MulFunctor<float>", "MulFunctor<c10::Half>", "GeluFunctor<float>")
    assert kernel_labels(map(elementwise, functors), 78) == [
        "vectorized_elementwise_kernel<MulFunctor> [float]",
        "vectorized_elementwise_kernel<MulFunctor> [Half]",
        "vectorized_elementwise_kernel<GeluFunctor>",
    ]


def test_no_two_kernels_of_a_real_trace_share_a_short_name(shared):
    paths = list(shared.glob("traces/tracelens/*.gz"))
    assert paths
    for path in paths:
        names = truelap.load(path).ops(by="kernel")["name"]
        labels = kernel_labels(names, 78)
        assert len(set(labels)) == len(names), path
        assert all(len(label) <= 78 and not label.startswith("_Z") for label in labels), path


@pytest.mark.parametrize(
    ("mangled", "plain"),
    [
        ("_Z9vectorAddPKfS0_Pfi", "vectorAdd"),
        ("_ZN5aiter18rmsnorm_hip_kernelIDF16bLi256EEEvPT0_", "rmsnorm_hip_kernel"),
        ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdINS_7DefaultEEEEEvDpT1_", "kentry<Rmsnorm2dFwd>"),
        ("_Z9", "_Z9"),
    ],
)
def test_mangled_names_are_read(mangled, plain):
    assert short_name(mangled) == plain
