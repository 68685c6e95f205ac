"""Rows come from and go to every Arrow library, and bad ones change nothing."""

import sqlite3
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lakewright import CorruptError, InvalidInputError, Table
from support import files, orders, python, versions

TYPED = [
    {
        "id": 2**53 + 1,
        "name": "Åsa",
        "price": Decimal("12.50"),
        "day": date(2024, 2, 29),
        "at": datetime(2024, 1, 2, 3, 4, 5, 678901, UTC),
        "tags": ["a", None],
        "place": {"x": 1.5, "note": None},
        "blob": b"\0\xff",
        "count": 2**53 + 1,
    },
    {"id": 2, **dict.fromkeys(["name", "price", "day", "at", "tags", "place", "blob", "count"])},
]

SOURCES: dict[str, Callable[[pa.Table], Any]] = {
    "table": lambda rows: rows,
    "batch": lambda rows: rows.to_batches()[0],
    "reader": lambda rows: rows.to_reader(1),
    "slices": lambda rows: [rows.slice(0, 1), rows.slice(1)],
    "polars": pl.DataFrame,
    "pandas": lambda rows: rows.to_pandas(types_mapper=pd.ArrowDtype),
    "duckdb": lambda rows: duckdb.from_arrow(rows),
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_library_writes_and_reads_the_same_values(tmp_path: Path, source: str) -> None:
    rows = pa.Table.from_pylist(TYPED)
    rows = rows.set_column(
        6, "place", rows["place"].cast(pa.struct({"x": pa.float64(), "note": pa.string()}))
    )
    table = Table.create(tmp_path, key="id")
    table.upsert(SOURCES[source](rows))
    scan = table.scan()
    assert scan.to_pyarrow().to_pylist() == pa.table(scan).to_pylist() == TYPED
    assert pa.Table.from_batches(scan.to_batches()).to_pylist() == TYPED
    assert scan.to_polars().to_dicts() == pl.DataFrame(scan).to_dicts() == TYPED
    assert pa.table(scan.to_pandas()).to_pylist() == TYPED
    assert duckdb.sql("select max(count), count(*) from scan").fetchall() == [(2**53 + 1, 2)]


def test_reads_share_their_memory(table: Table) -> None:
    page = table.page(10)
    addresses = {page.to_pyarrow()["id"].chunk(0).buffers()[1].address for _ in range(2)}
    assert addresses == {pa.table(page)["id"].chunk(0).buffers()[1].address}


def test_a_scan_can_be_written_to_another_table(table: Table, tmp_path: Path) -> None:
    copy = Table.create(tmp_path / "copy", key="id")
    assert copy.scan().to_pyarrow().num_rows == 0
    copy.upsert(table.scan())
    assert versions(copy.scan()) == versions(table.scan())


def test_a_generator_runs_on_the_calling_thread(table: Table) -> None:
    cursor = sqlite3.connect(":memory:").execute("select 10 union all select 11 union all select 12")
    assert table.insert(orders(row) for row in cursor)["inserted"] == 3


def test_the_package_needs_no_other(table: Table) -> None:
    script = """
import sys
sys.modules["pyarrow"] = sys.modules["pandas"] = None
import lakewright
table = lakewright.Table(sys.argv[1])
print(table.upsert(table.scan())["updated"], len(table.scan().to_polars()))
"""
    assert python(script, table.location).communicate()[0] == "10 10\n"


def test_a_named_pandas_index_is_stored(table: Table) -> None:
    frame = orders([0, 1, 2], 2).to_pandas()
    counting = frame.drop(columns="id").rename_axis("id")
    for indexed in (
        frame.set_index("id"),
        frame.set_index(["city", "id"]),
        frame.set_index("id", drop=False),
        counting,
    ):
        assert table.upsert(indexed)["updated"] == 3


def failing() -> Iterator[pa.RecordBatch]:
    yield from orders(range(10, 20_000)).to_batches(1000)
    raise ConnectionError("the source went away")


class Opaque:
    """Shows nothing but the C interface."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self.__arrow_c_stream__ = reader.__arrow_c_stream__


def failing_reader() -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_batches(orders([]).schema, failing())


BAD: dict[str, tuple[Callable[[], Any], type[Exception], str]] = {
    "none": (lambda: None, TypeError, "NoneType is not Arrow data"),
    "path": (lambda: "orders.parquet", TypeError, "str is not Arrow data"),
    "dicts": (lambda: [{"id": 1}], TypeError, "dict is not Arrow data"),
    "later piece": (lambda: [orders([10]), 7], TypeError, "int is not Arrow data"),
    "column": (lambda: orders([1])["id"], InvalidInputError, "not a table with named columns"),
    "no pieces": (list, InvalidInputError, "columns are unknown"),
    "columns change": (
        lambda: [orders([10]), orders([11]).select(["version", "city", "id"])],
        InvalidInputError,
        "columns changed",
    ),
    "generator raises": (failing, ConnectionError, "went away"),
    "reader raises": (failing_reader, ConnectionError, "went away"),
    "C stream fails": (lambda: Opaque(failing_reader()), InvalidInputError, "went away"),
    "unnamed index": (
        lambda: orders([1, 2]).to_pandas().set_axis(["a", "b"]),
        InvalidInputError,
        "index has no name",
    ),
    "mixed objects": (lambda: orders([1, 2]).to_pandas().assign(city=[1, "a"]), InvalidInputError, "city"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_changes_nothing(table: Table, tmp_path: Path, case: str) -> None:
    make, kind, message = BAD[case]
    before = files(table)
    # With so little memory, an insert has written files before its input fails.
    conf = {"lakewright.memory.budget.bytes": 1 << 16}
    for write in (table.upsert, Table(table.location, conf=conf).insert):
        with pytest.raises(kind, match=message):
            write(make())
        assert files(table) == before
    new = Table.create(tmp_path / "new", key="id", exist_ok=True, conf=conf)
    with pytest.raises(kind, match=message):
        new.insert(make())
    assert files(new) == set()


def test_nanoseconds_are_stored_only_if_none_is_lost(tmp_path: Path) -> None:
    table = Table.create(tmp_path, key="id")
    frame = pd.DataFrame({"id": [1, 2], "at": pd.to_datetime([1_000, 2_000], unit="ns", utc=True)})
    table.upsert(frame)
    assert list(table.scan().to_pandas()["at"]) == list(frame["at"])
    before = files(table)
    with pytest.raises(InvalidInputError, match=r'"at", row 2: .* cannot be stored exactly'):
        table.upsert(frame.assign(at=pd.to_datetime([1_000, 2_001], unit="ns", utc=True)))
    assert files(table) == before


BAD_CALLS: dict[str, Callable[[Table], object]] = {
    "either keys or where": lambda table: table.delete(),
    "both writer_id and batch": lambda table: table.upsert(orders([1]), batch=1),
    "limit must be from 0": lambda table: table.scan(limit=-1),
    "no column": lambda table: table.scan(where="nope = 1"),
    "no time": lambda table: table.scan(as_of="yesterday"),
    "cursor": lambda table: table.page(1, "garbage"),
    "page": lambda table: table.page(0),
    "seven": lambda table: table.rollback("seven"),
    "hoodie.parquet.max.file.size": lambda table: Table(
        table.location, conf={"hoodie.parquet.max.file.size": "big"}
    ),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_arguments_are_named(table: Table, message: str) -> None:
    with pytest.raises(InvalidInputError, match=message):
        BAD_CALLS[message](table)


def test_damage_met_while_reading_keeps_its_kind(table: Table) -> None:
    scan = table.scan()
    damaged = next(Path(table.location).glob("*/*.parquet"))
    damaged.write_bytes(bytes(damaged.stat().st_size))
    with pytest.raises(CorruptError, match=damaged.name):
        scan.to_pyarrow()
    with pytest.raises(pa.ArrowException, match=damaged.name):
        pa.table(scan)
