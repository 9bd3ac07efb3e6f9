"""Reads tables from an SQLite file, which may be gzipped and is never changed."""

import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import polars as pl

from truelap.errors import TruelapError
from truelap.readers.chunks import InputFile

MAGIC = b"SQLite format 3\0"

_ROWS_AT_ONCE = 1 << 12
_Types = Mapping[str, type[pl.DataType]]


class Database:
    """A database in which a missing table reads as empty, and a missing column as null.

    Each query has a connection of its own, so that two threads can read tables at once.
    """

    def __init__(self, path: Path) -> None:
        self._address = f"{path.absolute().as_uri()}?mode=ro"
        with self._query("SELECT name FROM sqlite_master") as rows:
            self.tables = {name for (name,) in rows}

    def columns(self, table: str) -> set[str]:
        """Return the names of the columns of a table or view."""
        with self._query(f"PRAGMA table_info({table})") as rows:
            return {row[1].lower() for row in rows}

    def select(
        self, table: str, *, texts: Sequence[str] = (), where: str = "1", **columns: str
    ) -> pl.DataFrame:
        """Return some columns under the keywords' names. All but the `texts` are whole numbers."""
        schema = {name: pl.String if name in texts else pl.Int64 for name in columns}
        known = self.columns(table)
        present = {name: source for name, source in columns.items() if source.lower() in known}
        read = self._rows if texts else self._numbers
        types = {name: schema[name] for name in present}
        sources = [f'"{source}"' for source in present.values()]
        parts = read(sources, f"FROM {table} WHERE {where}", types) if present else ()
        return pl.concat([pl.DataFrame(schema=schema), *parts], how="diagonal", rechunk=True)

    def _rows(self, sources: list[str], rest: str, types: _Types) -> Iterator[pl.DataFrame]:
        with self._query(f"SELECT {', '.join(sources)} {rest}") as cursor:
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                columns = dict(zip(types, zip(*rows, strict=True), strict=True))
                yield pl.DataFrame(columns, types, strict=False)

    def _numbers(self, sources: list[str], rest: str, types: _Types) -> Iterator[pl.DataFrame]:
        """Have SQLite join each column into one text, which saves a Python object a number."""
        joined = (f"CAST(group_concat(ifnull({it}, ''), '\n') AS BLOB)" for it in sources)
        with self._query(f"SELECT {', '.join(joined)} {rest}") as cursor:
            texts = cursor.fetchone()
        if texts[0] is not None:
            columns = (
                pl.read_csv(b"%b\n%b\n" % (name.encode(), text), schema={name: pl.Int64})
                for name, text in zip(types, texts, strict=True)
            )
            yield pl.DataFrame([column.to_series() for column in columns])

    @contextmanager
    def _query(self, statement: str) -> Iterator[sqlite3.Cursor]:
        with closing(sqlite3.connect(self._address, uri=True)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield connection.execute(statement)


@contextmanager
def opened(file: InputFile) -> Iterator[Database]:
    """Open a file's database. SQLite needs a plain file, so any other is first copied to one."""
    with ExitStack() as stack:
        path = file.path
        if file.is_gzip or not path.is_file():
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "unpacked.sqlite")
            with path.open("wb") as copy:
                copy.writelines(file.chunks())
        try:
            yield Database(path)
        except (sqlite3.Error, pl.exceptions.ComputeError) as error:
            cause = str(error).partition("\n")[0]
            message = f"is a damaged or cut-off SQLite file ({cause}); copy or export it again"
            raise TruelapError(message) from error
