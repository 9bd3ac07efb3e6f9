"""rocprofv3's CSV files. Those of one process share a prefix, and are read together."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import Recording
from truelap.model.stored.archive import naming_errors
from truelap.readers import gpu
from truelap.readers.chunks import InputFile, Progress, as_utf8
from truelap.readers.copy_names import original_name
from truelap.readers.formats.rocprof import CSV_TABLES, csv_prefix, records

NAME = "rocprofv3's CSV"
SUFFIXES = tuple(f"{table}.csv{packed}" for table in CSV_TABLES for packed in ("", ".gz"))

_HEADINGS = re.compile(rb'(?i)[^\r\n{]*?\b(?:Correlation_Id|Logical_Node_Id)[" ]*([,;\t|])')
_NUMBERS = {
    "start_timestamp": "start_ns",
    "end_timestamp": "end_ns",
    "correlation_id": "link",
    "process_id": "pid",
    "thread_id": "tid",
    "stream_id": "stream",
    "queue_id": "queue",
    "logical_node_id": "node",
}
_NAMES = ("kernel_name", "direction", "function", "product_name")
_AGENTS = {"agent_id": "device", "source_agent_id": "source", "destination_agent_id": "target"}
_COLUMNS = (*_NUMBERS, *_NAMES, *_AGENTS, "domain", "agent_type", "guid")
_RENAMED = (
    "Read on its own. A process's CSV files are read together only under rocprofv3's names, "
    "such as 1_kernel_trace.csv and 1_hip_api_trace.csv."
)

_Tables = dict[str, pl.DataFrame]
"""Tables by which of `_NAMES` they have, which says what their rows are."""


def recognises(file: InputFile) -> bool:
    """Return whether the first line has the headings of one of rocprofv3's tables."""
    return _HEADINGS.match(b"".join(as_utf8(iter([file.head])))) is not None


def read(file: InputFile) -> Recording:
    """Read one table on its own."""
    recording = _build([_table(file)])
    is_renamed = csv_prefix(original_name(file.path.name)) is None
    return recording.with_notes(Note("renamed", _RENAMED)) if is_renamed else recording


def read_together(paths: Sequence[Path], progress: Progress) -> Recording:
    """Read the tables of one process, which `Correlation_Id` ties together."""
    tables, notes, chosen = [], [], dict[str, Path]()
    for path in sorted(paths, key=lambda path: len(path.name)):
        # A second file of one table is a copy, or is another run's, whose ids would collide.
        if (first := chosen.setdefault(original_name(path.name), path)) != path:
            notes.append(Note("skipped", f"Left out {path.name}: {first.name} has that table."))
            continue
        with naming_errors(path), path.open("rb") as opened:
            file = InputFile(path, opened, progress)
            try:
                tables.append(_table(file))
            except TruelapError as error:
                notes.append(Note("unreadable", f"Left out {path.name}: {error}."))
            notes += file.notes
    with naming_errors(paths[0]):
        if not tables:
            raise TruelapError(f"none of its process's files can be read. {notes[0].message}")
        return _build(tables).with_notes(*notes)


def _table(file: InputFile) -> _Tables:
    text = b"".join(as_utf8(file.chunks())).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not (headings := _HEADINGS.match(text)):
        raise TruelapError("does not start with the headings of a rocprofv3 trace")
    if text.count(b'"', last_row := text.rfind(b"\n") + 1) % 2:
        text = text[:last_row]
        file.notes.append(Note("cut-off", f"{file.path.name} is cut off: lost its last row."))
    try:
        rows = pl.scan_csv(
            text, separator=headings[1].decode(), infer_schema=False, encoding="utf8-lossy"
        )
        found = {heading.strip('" ').lower(): heading for heading in rows.collect_schema()}
        table = rows.select(
            pl.col(found[name]).str.strip_chars().replace("", None).alias(name)
            if name in found
            else pl.lit(None, pl.String).alias(name)
            for name in _COLUMNS
        ).collect()
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise TruelapError(f"is a damaged CSV file ({cause}); copy it again") from error
    name = next(filter(found.__contains__, _NAMES), None)
    if "counter_name" in found or name is None:
        raise TruelapError(f"holds no kernels, copies, HIP calls or ranges; {records.ADVICE}")
    numbers = [_whole_numbers(table[column]).alias(alias) for column, alias in _NUMBERS.items()]
    table = table.select(*numbers, *_AGENTS, "domain", "agent_type", "guid", name=name)
    # A row with no id, such as a total that someone added, is left out as having no time.
    table = table.filter(pl.any_horizontal(pl.all().is_not_null()))
    return {name: table.with_columns(pl.when(pl.col("link").is_not_null()).then("end_ns"))}


def _whole_numbers(cells: pl.Series) -> pl.Series:
    """Parse a column, or refuse it, as when a spreadsheet has rounded its timestamps."""
    numbers = cells.cast(pl.Int64, strict=False)
    for row in (numbers.is_null() & cells.is_not_null()).arg_true():
        raise TruelapError(
            f"has {cells[row]!r} for {cells.name} in row {row + 2}, where a whole number belongs; "
            "use the file as rocprofv3 wrote it"
        )
    return numbers


def _build(files: list[_Tables]) -> Recording:
    blank = next(iter(files[0].values())).clear()
    kernels, copies, host, agents = (
        pl.concat([blank, *(file[name] for file in files if name in file)]) for name in _NAMES
    )
    gpus = agents.filter(agent_type="GPU").sort("node")
    # Without the table of agents, a GPU keeps its number among all processors, CPUs included.
    devices = {node: device for device, node in enumerate(gpus["node"])}
    # Work has no process id. A file that was merged from several processes has a `Guid` for each.
    guids = pl.concat([host, kernels, copies]).group_by("guid", maintain_order=True).first()
    pids = guids.select("guid", pl.col("pid").fill_null(pl.int_range(pl.len())))
    kernels, copies = (
        work.drop("pid")
        .join(pids, on="guid", nulls_equal=True, maintain_order="left")
        .with_columns(_device(column, devices).alias(alias) for column, alias in _AGENTS.items())
        for work in (kernels, copies)
    )
    names = {(pid, device): name for pid in pids["pid"] for device, name in enumerate(gpus["name"])}
    found = [*records.host_events(host), records.kernels(kernels), records.copies(copies)]
    return gpu.build(found, advice=records.ADVICE, devices=names)


def _device(column: str, devices: Mapping[int, int]) -> pl.Expr:
    """Return the device that `Agent 4`, `4` or `GPU 2` stands for."""
    number = pl.col(column).str.extract(r"(\d+)$").cast(pl.Int64, strict=False)
    among_gpus = pl.col(column).str.starts_with("GPU")
    return pl.when(among_gpus).then(number).otherwise(number.replace(devices))
