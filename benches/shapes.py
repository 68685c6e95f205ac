"""The tables that are measured, and how their rows are made."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

CHUNK_ROWS = 250_000


@dataclass(frozen=True)
class Shape:
    name: str
    key: tuple[str, ...]
    partition: str
    ordering: str | None
    # The two columns that an ordinary update changes.
    changing: tuple[str, str]
    # The rows at a scale, in chunks, so that a large scale needs no more memory.
    chunks: Callable[[float], Iterator[pa.Table]]
    # From values of the last key column and a number above 0, values that no other number gives.
    fresh_keys: Callable[[pa.ChunkedArray, int, np.random.Generator], pa.Array]
    # A column, and a bound that about 1% of its values are below.
    rare: tuple[str, int]


def chunk_ranges(rows: float) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + CHUNK_ROWS, int(rows))) for start in range(0, int(rows), CHUNK_ROWS))


def labels(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def uuids(count: int, random: np.random.Generator) -> pa.Array:
    text = np.frombuffer(b"0123456789abcdef", np.uint8)[random.integers(0, 16, (count, 36), np.uint8)]
    text[:, [8, 13, 18, 23]] = ord("-")
    return pa.Array.from_buffers(pa.binary(36), count, [None, pa.py_buffer(text)]).cast(pa.string())


def money(cents: np.ndarray) -> pa.Array:
    return pa.array(cents).cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 2)).cast(pa.decimal128(12, 2))


def orders_chunks(scale: float) -> Iterator[pa.Table]:
    with tempfile.TemporaryDirectory() as folder:
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = [f"--scale-factor={4 * scale}", "--tables=orders", f"--output-dir={folder}", "--quiet"]
        subprocess.run([str(generator), "parquet", *options], check=True)
        for batch in pq.ParquetFile(Path(folder, "orders.parquet")).iter_batches(CHUNK_ROWS):
            columns = {
                name: column.cast(pa.string()) if pa.types.is_string_view(column.type) else column
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
            }
            yield pa.table({**columns, "o_year": pc.year(batch["o_orderdate"]).cast(pa.int32())})


def uuid_chunks(scale: float) -> Iterator[pa.Table]:
    random = np.random.default_rng(1)
    for rows in chunk_ranges(2_000_000 * scale):
        count = len(rows)
        yield pa.table(
            {
                "id": uuids(count, random),
                "region": labels("region-", random.integers(0, 8, count)),
                "created": pa.array(1_700_000_000_000_000 + rows * 1_234_567, pa.timestamp("us", "UTC")),
                "day": pa.array(random.integers(19_000, 20_000, count, np.int32), pa.date32()),
                "customer": random.integers(0, 500_000, count),
                "quantity": random.integers(1, 100, count, np.int32),
                "amount": money(random.integers(100, 1_000_000, count)),
                "score": random.random(count),
                "paid": random.random(count) < 0.8,
                "status": labels("status-", random.integers(0, 5, count)),
                "city": labels("city-", random.integers(0, 2_000, count)),
                "page": labels("/catalog/products/item?id=", random.integers(0, 10**9, count)),
            }
        )


def composite_chunks(scale: float) -> Iterator[pa.Table]:
    random = np.random.default_rng(2)
    for rows in chunk_ranges(1_000_000 * scale):
        count = len(rows)
        yield pa.table(
            {
                "tenant": labels("tenant-", random.integers(0, 300, count)),
                # Multiplying by a number prime to the modulus shuffles without repeating.
                "device": labels("sensor-", rows * 2_654_435_761 % 2**32),
                "site": labels("site-", (24 * random.random(count) ** 3).astype(int)),
                "sequence": random.integers(0, 10**6, count),
                "reading": random.normal(20, 5, count).round(2),
                "battery": random.integers(0, 100, count, np.int32),
                "firmware": labels("4.2.", random.integers(0, 30, count)),
                "session": uuids(count, random),
            }
        )


def wide_chunks(scale: float) -> Iterator[pa.Table]:
    random = np.random.default_rng(4)
    makers: list[Callable[[int], pa.Array]] = [
        lambda count: pa.array(random.integers(0, 1_000, count, np.int32)),
        lambda count: pa.array(random.integers(0, 10**12, count)),
        lambda count: pa.array(random.normal(100, 20, count).round(2)),
        lambda count: labels("label-", random.integers(0, 50, count)),
    ]
    for rows in chunk_ranges(150_000 * scale):
        count = len(rows)
        path = labels("https://example.org/accounts/archive/documents/", random.integers(0, 10**6, count))
        yield pa.table(
            {
                "url": pc.binary_join_element_wise(path, uuids(count, random), "/"),
                "shard": labels("shard-", random.integers(0, 4, count)),
                **{f"c{number}": makers[number % 4](count) for number in range(198)},
            }
        )


def nested_chunks(scale: float) -> Iterator[pa.Table]:
    random = np.random.default_rng(5)
    for rows in chunk_ranges(1_000_000 * scale):
        count = len(rows)
        offsets = np.concatenate([[0], np.cumsum(random.integers(1, 6, count))]).astype(np.int32)
        items = {
            "product": labels("product-", random.integers(0, 20_000, offsets[-1])),
            "price": random.random(offsets[-1]),
        }
        address = {"city": labels("city-", random.integers(0, 2_000, count)), "zip": rows % 90_000}
        yield pa.table(
            {
                "id": rows,
                "store": labels("store-", random.integers(0, 6, count)),
                "status": labels("status-", random.integers(0, 5, count)),
                "address": pa.record_batch(address).to_struct_array(),
                "items": pa.ListArray.from_arrays(offsets, pa.record_batch(items).to_struct_array()),
            }
        )


def scattered_chunks(scale: float) -> Iterator[pa.Table]:
    random = np.random.default_rng(6)
    for rows in chunk_ranges(1_000_000 * scale):
        count = len(rows)
        yield pa.table(
            {
                "id": rows,
                "station": random.integers(0, 5_000, count, np.int32),
                "status": labels("status-", random.integers(0, 5, count)),
                "reading": random.random(count),
            }
        )


def small_chunks(scale: float) -> Iterator[pa.Table]:
    """10,000 rows at any scale, for the workloads that measure a commit's fixed cost."""
    random = np.random.default_rng(3)
    count = 10_000
    yield pa.table(
        {
            "id": np.arange(count),
            "region": labels("region-", np.zeros(count, int)),
            "status": labels("status-", random.integers(0, 5, count)),
            "amount": random.random(count),
            "note": labels("note-", random.integers(0, 10**9, count)),
        }
    )


def higher_keys(keys: pa.ChunkedArray, number: int, _: np.random.Generator) -> pa.Array:
    return pc.add(keys, number * 10**10)


def random_keys(keys: pa.ChunkedArray, _: int, random: np.random.Generator) -> pa.Array:
    return uuids(len(keys), random)


def suffixed_keys(keys: pa.ChunkedArray, number: int, _: np.random.Generator) -> pa.Array:
    return pc.binary_join_element_wise(keys, str(number), "-")


SHAPES = [
    Shape(
        "orders",
        ("o_orderkey",),
        "o_year",
        None,
        ("o_orderstatus", "o_totalprice"),
        orders_chunks,
        higher_keys,
        ("o_custkey", 6_000),
    ),
    Shape("uuid", ("id",), "region", None, ("status", "amount"), uuid_chunks, random_keys, ("quantity", 2)),
    Shape(
        "composite",
        ("tenant", "device"),
        "site",
        "sequence",
        ("sequence", "reading"),
        composite_chunks,
        suffixed_keys,
        ("battery", 1),
    ),
    Shape("wide", ("url",), "shard", None, ("c2", "c3"), wide_chunks, suffixed_keys, ("c0", 10)),
    Shape("nested", ("id",), "store", None, ("status", "items"), nested_chunks, higher_keys, ("id", 10_000)),
    Shape(
        "scattered",
        ("id",),
        "station",
        None,
        ("status", "reading"),
        scattered_chunks,
        higher_keys,
        ("id", 10_000),
    ),
]
SMALL = Shape("small", ("id",), "region", None, ("status", "amount"), small_chunks, higher_keys, ("id", 100))
