"""A profile, however it was recorded."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from truelap.analysis.view import View
from truelap.api.result import JSON_VERSION, Result
from truelap.errors import TruelapError
from truelap.render.document import Document, visible

if TYPE_CHECKING:
    import polars as pl

    from truelap.analysis.core.analysis import Tables
    from truelap.model.recording import Recording


class Profile(Result):
    """Where a program's time went. `truelap.load` and `truelap.profile` give one.

    >>> profile = truelap.load("trace.json")
    >>> profile.report(by="kernel", top=5)
    >>> profile.ops().filter(pl.col("waited_ns") > 0)
    """

    _SUFFIXES = (".truelap", *Result._SUFFIXES, ".png", ".svg", ".trace.json", ".trace.json.gz")
    _analysed: "Tables | None" = None

    def ops(
        self, by: str = "op", sort: str | None = None, top: int | None = None
    ) -> "pl.DataFrame":
        """Operators by true time, or the same time by any other choice of `--by`."""
        rows = self._tables.rows(View(by, sort, top))
        rows = rows.drop("source") if by == "op" else rows
        return rows.head(top) if top else rows.clone()

    def waits(self) -> "pl.DataFrame":
        """Each place from which the host blocked, and whose work it waited for."""
        return self._tables.waits.clone()

    def laps(self) -> "pl.DataFrame":
        """The program's laps and clocks, summed over threads and processes."""
        return self._tables.laps.clone()

    def fallbacks(self) -> "pl.DataFrame":
        """For each function, the calls that were accelerated and those that fell back."""
        return self._tables.fallbacks.clone()

    def findings(self) -> "pl.DataFrame":
        """What to change, by the most that it could save."""
        return self._tables.findings.clone()

    def steps(self) -> "pl.DataFrame":
        """Each step's time in input, forward, backward, optimiser and waiting."""
        return self._tables.steps.clone()

    def ranks(self) -> "pl.DataFrame":
        """Each rank's compute, communication, overlap and idle time, where there are several."""
        return self._tables.ranks.clone()

    def events(self) -> "pl.DataFrame":
        """ONNX Runtime's own events, flat, with their arguments as columns."""
        from truelap.analysis.tables.onnx import event_table

        return event_table(self._tables.recording)

    def assert_no_fallback(self, allow: Iterable[str] = ()) -> None:
        """Raise `AssertionError`, with the reasons, if anything not in `allow` fell back."""
        from truelap.analysis.tables.fallback_gate import refused_fallbacks

        if complaint := refused_fallbacks(self._tables.fallbacks, allow):
            raise AssertionError(complaint)

    def spans(self) -> "pl.DataFrame":
        """Every operator call, scope, runtime call and piece of device work."""
        return self._tables.spans.clone()

    def to_dict(self, **view: Any) -> dict[str, Any]:
        """Every row of every table, whatever `top` is. `by="kernel"` adds `kernels`, and so on."""
        from truelap.analysis.hints import view_hints
        from truelap.analysis.tables.onnx import onnx_data

        tables, chosen = self._tables, View(**view)
        threads = tables.threads.to_dicts()
        data = {
            "version": JSON_VERSION,
            "summary": tables.headline,
            "wall_ns": tables.wall_ns,
            "notes": [asdict(note) for note in (*tables.notes, *view_hints(tables, chosen))],
            "metadata": tables.outline.metadata,
            "device_work": tables.device_work,
            "devices": tables.devices.to_dicts(),
            "threads": [it | {"pid": _id(it["pid"]), "tid": _id(it["tid"])} for it in threads],
            "ops": self.ops().to_dicts(),
            "op_sources": tables.view().select("name", "source").drop_nulls().to_dicts(),
            "waits": tables.waits.to_dicts(),
            "laps": tables.laps.to_dicts(),
            "fallbacks": tables.fallbacks.to_dicts(),
            "steps": tables.steps.to_dicts(),
            "ranks": tables.ranks.to_dicts(),
            "findings": tables.findings.to_dicts(),
            **onnx_data(tables.outline, tables.view("node")),
        }
        if chosen.by == "line" and not tables.fallback_lines.is_empty():
            data["fallback_lines"] = tables.fallback_lines.to_dicts()
        data[f"{chosen.by}s"] = self.ops(chosen.by, chosen.sort).to_dicts()
        return data

    def __repr__(self) -> str:
        return f"<Profile: {visible(self._analysed.headline) if self._analysed else 'recording'}>"

    @property
    def _tables(self) -> "Tables":
        if self._analysed is None:
            raise TruelapError("this profile is still recording; read it after its `with` block")
        return self._analysed

    def _fill(self, recording: "Recording", inputs: Iterable[Path] = ()) -> "Profile":
        from truelap.analysis.ranks.merged import tables_of

        return self._take(tables_of(recording), inputs)

    def _take(self, tables: "Tables", inputs: Iterable[Path]) -> "Profile":
        self._analysed, self._inputs = tables, tuple(inputs)
        return self

    def _document(self, **view: Any) -> Document:
        from truelap.render.profile import profile_document

        return profile_document(self._tables, View(**view))

    def _rows(self, **view: Any) -> "pl.DataFrame":
        """Without operators, the table that there is."""
        tables, chosen = self._tables, View(**view)
        fallbacks = tables.fallback_lines if chosen.by == "line" else tables.fallbacks
        candidates = [self.ops(chosen.by, chosen.sort, chosen.top), fallbacks, tables.laps]
        return next((rows for rows in candidates if rows.height), candidates[0])

    def _write(self, suffix: str, file: BinaryIO, **view: Any) -> None:
        if suffix == ".truelap":
            from truelap.analysis.snapshot import with_snapshot
            from truelap.model.stored.archive import pack, write_archive

            write_archive(pack(with_snapshot(self._tables)), file)
        elif suffix == ".html":
            from truelap.render.formats.html import profile_page

            file.write(profile_page(self._tables, View(**view)).encode())
        elif suffix in (".png", ".svg"):
            from truelap.render.formats.plots.profile import plot_profile

            plot_profile(self._tables, View(**view), file, suffix)
        else:
            from truelap.render.formats.chrome import write_chrome_trace

            write_chrome_trace(self._tables, View(**view), file, gzipped=suffix.endswith(".gz"))


def _id(text: str) -> int | str:
    """A process or thread id as a number, where it is one."""
    return int(text) if text.isascii() and text.removeprefix("-").isdigit() else text
