"""What a program already uses, so that advice never tells it to try that."""

import polars as pl

from truelap.analysis.core.analysis import Analysis, Table, keep_by_rank
from truelap.model.kinds import DISPATCH, MARKS, TIMED_WORK, Kind

_SIGNS = {
    "graphs": ((Kind.LAUNCH,), "GraphLaunch"),
    "compiled": (
        (Kind.OPERATOR, Kind.KERNEL, *MARKS),
        "^(Torch-Compiled|CompiledFunction|triton_)",
    ),
    "jax": ((Kind.LAUNCH, Kind.SYNC), f"^{DISPATCH}$"),
    "onnx": ((Kind.MODULE, *MARKS), "^model_run$"),
    "loader_workers": (MARKS, "_MultiProcessingDataLoaderIter"),
    "float32": (TIMED_WORK, r"sgemm|scudnn|f32f32|tf32|_s1688|_SB?_"),
    "low_precision": (
        TIMED_WORK,
        r"(?i)bf(loat)?16|fp?16|half|fp8|e4m3|_[hb][hb]s_|h\d+gemm|nvjet",
    ),
}


def _setup_table(analysis: Analysis) -> pl.DataFrame:
    spans = analysis.attribution.timeline.spans
    pairs = (some.unique() for some in spans.select("kind", "name").iter_slices(1 << 20))
    seen = pl.concat([spans.select("kind", "name").clear(), *pairs]).cast(pl.String)
    return seen.select(
        (
            pl.col("kind").is_in([kind.label for kind in kinds])
            & pl.col("name").str.contains(pattern)
        )
        .any()
        .alias(feature)
        for feature, (kinds, pattern) in _SIGNS.items()
    )


def uses(analysis: Analysis, feature: str) -> bool:
    """Return whether any rank shows a sign of a feature, such as `graphs`."""
    return bool(analysis[SETUP][feature].any())


SETUP = Table("setup", _setup_table, merge=keep_by_rank, cached=True)
