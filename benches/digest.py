"""A checksum of a table's rows that ignores their order, so that any engine's result can be checked."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Digest:
    """Digests add and subtract, which gives the expected result of a change without applying it."""

    rows: int = 0
    checksum: int = 0

    def __add__(self, other: Digest) -> Digest:
        return Digest(self.rows + other.rows, (self.checksum + other.checksum) % 2**64)

    def __sub__(self, other: Digest) -> Digest:
        return self + Digest(-other.rows, -other.checksum)


def digest(rows: pa.Table | Iterable[pa.RecordBatch]) -> Digest:
    batches = rows.to_batches(32_768) if isinstance(rows, pa.Table) else rows
    return sum((digest_batch(batch) for batch in batches if batch.num_rows), Digest())


def digest_batch(batch: pa.RecordBatch) -> Digest:
    hashes = np.zeros(batch.num_rows, np.uint64)
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if column.null_count:
            raise ValueError(f"{name} has nulls, which no input had")
        hashes += named_numbers(name, column)
    # Mixing ties each value to its row: without it, two rows could swap a value unnoticed.
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(29)
    return Digest(batch.num_rows, int(hashes.sum()))


def named_numbers(name: str, column: pa.Array) -> np.ndarray:
    return numbers(column) * np.uint64(zlib.crc32(name.encode()) | 1)


def numbers(column: pa.Array) -> np.ndarray:
    """A 64-bit number for each value. For text it covers the length and the first and last eight bytes."""
    kind = column.type
    if pa.types.is_struct(kind):
        return sum(map(named_numbers, (field.name for field in kind), column.flatten(), strict=True))
    if pa.types.is_list(kind):
        offsets = column.offsets.to_numpy()
        return np.add.reduceat(numbers(column.flatten()), offsets[:-1] - offsets[0])
    if pa.types.is_boolean(kind):
        return column.to_numpy(zero_copy_only=False).astype(np.uint64)
    if pa.types.is_string(kind) or pa.types.is_string_view(kind) or pa.types.is_dictionary(kind):
        return text_numbers(column.cast(pa.string()))
    word = min(kind.byte_width, 8)
    words = np.frombuffer(column.buffers()[1], f"u{word}")[:: kind.byte_width // word]
    return words[column.offset : column.offset + len(column)].astype(np.uint64)


def text_numbers(column: pa.StringArray) -> np.ndarray:
    offsets = np.frombuffer(column.buffers()[1], np.int32)[column.offset : column.offset + len(column) + 1]
    text = bytes(memoryview(column.buffers()[2])[offsets[0] : offsets[-1]]) + bytes(8)
    words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    starts, lengths = offsets[:-1] - offsets[0], np.diff(offsets)
    width = np.minimum(lengths, 8)
    beyond_text = (64 - 8 * width).astype(np.uint64)
    first, last = words[starts] << beyond_text, words[starts + lengths - width] << beyond_text
    return (first >> beyond_text) * np.uint64(31) + (last >> beyond_text) + lengths.astype(np.uint64)
