"""What every workload stands on: one engine, one shape, and tables that are made once and copied."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benches.digest import Digest, digest
from benches.engines import Engine
from benches.inputs import Inputs
from benches.peers.worker import Job, Outcome


@dataclass
class Sample:
    """One measurement, in its workload's unit."""

    value: float
    peak_kib: int | None = None
    # The value over another of the same engine's, for a workload with such a target.
    growth: float | None = None
    note: str = ""
    serial_share: float = 0

    @classmethod
    def of(cls, outcome: Outcome) -> Sample:
        return cls(outcome["seconds"][0], outcome["peak_kib"], serial_share=outcome.get("serial_share", 0))


@dataclass
class Bench:
    engine: Engine
    lakewright: Engine
    inputs: Inputs
    scratch: Path

    def job(self, verb: str, table: Path | str, conf: dict[str, str] | None = None, **more: object) -> Job:
        shape = self.inputs.shape
        layout = {"key": shape.key, "partition": shape.partition, "ordering": shape.ordering, "type": "cow"}
        return {"verb": verb, "table": str(table), **layout, "conf": self.engine.conf | (conf or {}), **more}

    def check(self, job: Job, expected: Digest) -> None:
        rows = self.engine.read_back(job)
        if not str(job.get("input", ".parquet")).endswith(".parquet"):
            # Text has no types, and those that were inferred are wider.
            schema = pq.read_schema(self.inputs.file("base"))
            rows = (with_types(batch, schema) for batch in rows)
        found = digest(rows)
        if found != expected:
            raise RuntimeError(f"{self.engine.name} has wrong rows after {job}: {found}, not {expected}")

    def ours(self) -> Bench:
        return Bench(self.lakewright, self.lakewright, self.inputs, self.scratch)

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """This engine's table of that name, made on first use. Workloads change only copies of it."""
        table = self.scratch / f"{self.engine.name}-{self.inputs.shape.name}-{self.inputs.scale:g}-{name}"
        if not table.exists():
            make(table)
        return table

    @contextmanager
    def new_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            yield Path(folder, "bench")

    @contextmanager
    def copy_of(self, table: Path) -> Iterator[Path]:
        with self.new_folder() as copy:
            copy_table(table, copy)
            yield copy


def with_types(rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = (rows[name] for name in schema.names)
    plain = [column.cast(pa.string()) if column.type == pa.string_view() else column for column in columns]
    return pa.record_batch(plain, names=schema.names).cast(schema)


def copy_table(table: Path, copy: Path) -> None:
    """Large files are data, which no engine changes in place, so a link does for them."""

    def link_or_copy(source: str, target: str) -> None:
        (os.link if os.path.getsize(source) > 1 << 20 else shutil.copy2)(source, target)

    shutil.copytree(table, copy, copy_function=link_or_copy)
