"""A comparison in a `.truelap` file: its raw samples, from which the verdicts are drawn again."""

import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import polars as pl

from truelap.errors import TruelapError
from truelap.model.stored.archive import Archive, is_archive, naming_errors, read_archive
from truelap.model.trial import Settings, Trial, Variant

_SAMPLES = {"name": pl.String, "round": pl.Int64, "calls": pl.Int64, "time_ns": pl.Float64}


def sample_table(trial: Trial) -> pl.DataFrame:
    """Return a row for each sample. `time_ns` is the time of one of its `calls`."""
    rows = [
        (variant.name, round_, variant.calls_per_sample, ns)
        for variant in trial.variants
        for round_, ns in variant.samples.items()
    ]
    return pl.DataFrame(rows, schema=_SAMPLES, orient="row")


def pack_trial(trial: Trial) -> Archive:
    """Return the archive that saves a trial."""
    variants = [{**vars(variant), "samples": {}} for variant in trial.variants]
    saved = {"variants": variants, "settings": asdict(trial.settings), "metadata": trial.metadata}
    return Archive("comparison", {"samples": sample_table(trial)}, tuple(trial.notes), saved)


def read_trial(path: Path) -> Trial | None:
    """Return the trial that was saved at `path`, or None if the file holds something else."""
    with naming_errors(path):
        if not (is_archive(path) and _holds_trial(path)):
            return None
        archive = read_archive(path)
    saved = archive.metadata
    try:
        variants = {fields["name"]: Variant(**fields) for fields in saved["variants"]}
        for name, round_, _, ns in archive.tables["samples"].select(*_SAMPLES).iter_rows():
            variants[name].samples[round_] = ns
        settings = Settings(**saved["settings"])
        return Trial(list(variants.values()), settings, saved["metadata"], list(archive.notes))
    except (KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise TruelapError(f"{path}: is a damaged comparison ({error!r}); save it again") from error


def _holds_trial(path: Path) -> bool:
    """Return whether a zip lists a trial's members. This spares reading a large profile twice."""
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as zipped:
        return set(zipped.namelist()) == {"truelap.json", "samples.parquet"}
    return False
