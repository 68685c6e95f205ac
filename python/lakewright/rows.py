"""What reads return. All of it speaks the Arrow C stream interface, and shares memory with its consumer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from lakewright import _lakewright

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class Rows:
    """Rows that can be read any number of times.

    Give them to any Arrow consumer, such as `duckdb.sql("from rows")`. The methods here also raise
    Lakewright's own exceptions and stop at Ctrl-C, which the C interface has no means for.
    """

    def __init__(self, native: _lakewright.Rows) -> None:
        self._native = native

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return self._native.__arrow_c_stream__(requested_schema)

    def __arrow_c_schema__(self) -> object:
        return self._native.__arrow_c_schema__()

    @property
    def schema(self) -> pyarrow.Schema:
        """The columns."""
        import pyarrow

        return pyarrow.schema(self._native)

    def to_batches(self) -> Iterator[pyarrow.RecordBatch]:
        """Streams the rows, a few batches at a time in memory."""
        return pyarrow_batches(self._native.reader())

    def to_pyarrow(self) -> pyarrow.Table:
        """All the rows, in memory."""
        import pyarrow

        return pyarrow.table(self._native.load())

    def to_polars(self) -> polars.DataFrame:
        """All the rows, in memory. This needs no pyarrow."""
        import polars

        return polars.DataFrame(self._native.load())

    def to_pandas(self) -> pandas.DataFrame:
        """All the rows, in memory. Columns are Arrow-backed, so integers beside nulls keep every digit."""
        import pandas

        return self.to_pyarrow().to_pandas(types_mapper=pandas.ArrowDtype)


class Scan(Rows):
    """A read of one snapshot. Files are read only when rows are asked for."""

    def __init__(self, native: _lakewright.Rows, checkpoint: str | None) -> None:
        super().__init__(native)
        self.checkpoint = checkpoint
        """Names the snapshot. As `as_of` it pins the same one; as `since` it reads what came after.

        `None` if the read leaves rows out, by a limit or by skipping logs.
        """


class Page(Scan):
    """One page of a read, in memory."""

    def __init__(self, native: _lakewright.Rows, cursor: str | None, checkpoint: str | None) -> None:
        super().__init__(native, checkpoint)
        self.cursor = cursor
        """Leads to the next page, in any process; `None` on the last."""


def pyarrow_batches(reader: _lakewright.Reader) -> Iterator[pyarrow.RecordBatch]:
    import pyarrow

    for rows in reader:
        yield from pyarrow.RecordBatchReader.from_stream(rows)
