"""A comparison in a `.truelap` file: its raw samples, from which the verdicts are drawn again."""

import zipfile
from dataclasses import asdict
from pathlib import Path

import polars as pl

from truelap.errors import TruelapError
from truelap.model.stored.archive import Archive, is_archive, read_archive
from truelap.model.trial import Settings, Trial, Variant

KIND = "comparison"

_SAMPLES = {"name": pl.String, "round": pl.Int64, "calls": pl.Int64, "time_ns": pl.Float64}


def sample_table(trial: Trial) -> pl.DataFrame:
    """One row for each sample. `time_ns` is the time of one of its `calls`."""
    rows = [
        (variant.name, round_, variant.calls_per_sample, ns)
        for variant in trial.variants
        for round_, ns in variant.samples.items()
    ]
    return pl.DataFrame(rows, schema=_SAMPLES, orient="row")


def pack_trial(trial: Trial) -> Archive:
    """A trial, ready to be saved."""
    variants = [{**vars(variant), "samples": {}} for variant in trial.variants]
    facts = {"variants": variants, "settings": asdict(trial.settings), "metadata": trial.metadata}
    return Archive(KIND, {"samples": sample_table(trial)}, tuple(trial.notes), facts)


def read_trial(path: Path) -> Trial | None:
    """The trial that was saved at `path`, or None if it holds something else."""
    if not _holds_trial(path):
        return None
    archive = read_archive(path)
    facts = archive.metadata
    try:
        variants = {each["name"]: Variant(**each) for each in facts["variants"]}
        for name, round_, _, ns in archive.tables["samples"].select(*_SAMPLES).iter_rows():
            variants[name].samples[round_] = ns
        settings = Settings(**facts["settings"])
        return Trial(list(variants.values()), settings, facts["metadata"], list(archive.notes))
    except (KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise TruelapError(f"{path}: is a damaged comparison ({error!r}); save it again") from error


def _holds_trial(path: Path) -> bool:
    """Told from the list of members, so that a large profile is not read twice."""
    if not is_archive(path):
        return False
    try:
        with zipfile.ZipFile(path) as zipped:
            return set(zipped.namelist()) == {"truelap.json", "samples.parquet"}
    except (zipfile.BadZipFile, OSError):
        return False
