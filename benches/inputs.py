"""The input files of a shape, and what a table must hold after each. They are made once and cached."""

import hashlib
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import astuple
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benches.digest import Digest, digest
from benches.shapes import Shape
from scripts.fetch import cache_folder

# Applied one after another. The result of all five is expected under the last one's name.
FIVE_UPSERTS = [f"series-{number}" for number in range(1, 6)]
# For each upsert: the share of the table's rows, and whether every column changes.
UPSERTS = {
    "upsert-1": (0.01, False),
    "upsert-10": (0.1, False),
    "upsert-10-all": (0.1, True),
    **dict.fromkeys(FIVE_UPSERTS, (0.01, False)),
}
LOOKUPS = 20
REPEATS = 10


class Inputs:
    """`base` is the first load. The upserts and `delete-1` apply to it, and `lookups` are keys in it."""

    def __init__(self, shape: Shape, scale: float) -> None:
        self.shape = shape
        self.scale = scale
        sources = (Path(__file__).with_name(f"{name}.py") for name in ("inputs", "shapes", "digest"))
        recipe = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:8]
        self._folder = cache_folder() / "data" / f"{shape.name}-{scale:g}-{recipe}"
        if not self._folder.exists():
            print(f"Making the inputs for {shape.name} at scale {scale:g}", file=sys.stderr)
            self._folder.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch:
                made = Path(scratch, "inputs")
                made.mkdir()
                generate(shape, scale, made)
                made.rename(self._folder)

    def file(self, name: str) -> Path:
        return self._folder / f"{name}.parquet"

    def text_file(self, name: str, suffix: str) -> Path:
        """The same rows as `csv` or `jsonl`."""
        file = self._folder / f"{name}.{suffix}"
        if not file.exists():
            draft = file.with_stem("draft")
            with duckdb.connect(config={"autoinstall_known_extensions": False}) as engine:
                engine.execute(
                    "copy (from read_parquet($rows)) to $file",
                    {"rows": str(self.file(name)), "file": str(draft)},
                )
            draft.rename(file)
        return file

    def expected(self, name: str) -> Digest:
        return Digest(*json.loads((self._folder / "expected.json").read_text())[name])


def generate(shape: Shape, scale: float, folder: Path) -> None:
    random = np.random.default_rng(0)
    changes: defaultdict[str, list[pa.Table]] = defaultdict(list)
    expected: defaultdict[str, Digest] = defaultdict(Digest)
    writer = None
    for chunk in shape.chunks(scale):
        writer = writer or pq.ParquetWriter(folder / "base.parquet", chunk.schema)
        writer.write_table(chunk)
        for name, (rows, result) in change_chunk(shape, chunk, random).items():
            changes[name].append(rows)
            expected[name] += result
    assert writer is not None
    writer.close()

    del changes["base"], changes["delete-where"]
    for name, parts in changes.items():
        rows = pa.concat_tables(parts)
        pq.write_table(rows.take(random.permutation(len(rows))), folder / f"{name}.parquet")
    pq.write_table(pq.read_table(folder / "delete-1.parquet")[:LOOKUPS], folder / "lookups.parquet")
    add_special_upserts(shape, folder, expected, random)
    (folder / "expected.json").write_text(json.dumps({name: astuple(it) for name, it in expected.items()}))


def add_special_upserts(
    shape: Shape, folder: Path, expected: dict[str, Digest], random: np.random.Generator
) -> None:
    """`upsert-repeats` is `upsert-1` ten times over. `upsert-1000` changes 1,000 rows at any scale."""
    rows = pq.read_table(folder / "upsert-1.parquet")
    pq.write_table(pa.concat_tables([rows] * REPEATS), folder / "upsert-repeats.parquet")
    expected["upsert-repeats"] = expected["upsert-1"]

    base = pq.ParquetFile(folder / "base.parquet")
    picks = random.choice(base.metadata.num_rows, min(1_000, base.metadata.num_rows), replace=False)
    stored = ds.dataset(folder / "base.parquet").take(picks)
    rows = updated(shape, stored, 1, every_column=False)
    pq.write_table(rows, folder / "upsert-1000.parquet")
    expected["upsert-1000"] = expected["base"] - digest(stored) + digest(rows)


def change_chunk(
    shape: Shape, chunk: pa.Table, random: np.random.Generator
) -> dict[str, tuple[pa.Table, Digest]]:
    """Each input's rows that stem from this chunk, and the digest of what the chunk then becomes."""

    def pick(share: float) -> np.ndarray:
        return random.choice(len(chunk), round(len(chunk) * share), replace=False)

    whole = digest(chunk)
    deleted = chunk.take(pick(0.01))
    column, bound = shape.rare
    rare = chunk.filter(pc.less(chunk[column], bound))
    changes = {
        "base": (chunk, whole),
        "delete-where": (rare, whole - digest(rare)),
        "delete-1": (deleted.select([*shape.key, shape.partition]), whole - digest(deleted)),
    }
    series = chunk
    for number, (name, (share, every_column)) in enumerate(UPSERTS.items(), start=1):
        positions = pick(0.9 * share)
        updates = updated(shape, chunk.take(positions), number, every_column)
        rows = pa.concat_tables(
            [updates, with_fresh_keys(shape, chunk.take(pick(0.1 * share)), number, random)]
        )
        if name in FIVE_UPSERTS:
            series = replaced(series, positions, rows)
            changes[name] = (rows, digest(series))
        else:
            changes[name] = (rows, whole - digest(chunk.take(positions)) + digest(rows))
    return changes


def replaced(table: pa.Table, positions: np.ndarray, rows: pa.Table) -> pa.Table:
    """`table` with the first of `rows` at `positions`, and the rest at its end."""
    order = np.arange(len(table) + len(rows))
    order[positions] = len(table) + np.arange(len(positions))
    return pa.concat_tables([table, rows]).take(np.delete(order, order[positions]))


def updated(shape: Shape, rows: pa.Table, number: int, every_column: bool) -> pa.Table:
    """Each changing column takes its value from the next row, which keeps the distribution of its values."""
    others = [name for name in rows.column_names if name not in (*shape.key, shape.partition)]
    neighbours = np.roll(np.arange(len(rows)), 1)
    for name in others if every_column else shape.changing:
        values = pc.add(rows[name], number) if name == shape.ordering else rows[name].take(neighbours)
        rows = with_column(rows, name, values)
    return rows


def with_fresh_keys(shape: Shape, rows: pa.Table, number: int, random: np.random.Generator) -> pa.Table:
    return with_column(rows, shape.key[-1], shape.fresh_keys(rows[shape.key[-1]], number, random))


def with_column(rows: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, values)
