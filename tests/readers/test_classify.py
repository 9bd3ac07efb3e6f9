import pytest

from truelap.readers.classify import call_kind, work_kind


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("cudaLaunchKernel", "launch"),
        ("hipMemsetAsync", "launch"),
        ("cuMemcpyDtoH_v2", "copy"),
        ("cudaEventSynchronize", "sync"),
        ("urQueueFinish", "sync"),
        ("cudaHostAlloc", "alloc"),
        ("cudaFree", "free"),
        ("cudaFreeAsync", "runtime"),
        ("cudaStreamWaitEvent", "runtime"),
    ],
)
def test_runtime_calls(name, kind):
    assert call_kind(name).label == kind


def test_device_work():
    kinds = [work_kind(name).label for name in ("MemcpyD2H", "Memset", "gemm", "memcpy32_post")]
    assert kinds == ["memcpy", "memset", "kernel", "kernel"]
