"""The jobs of benches/driver.rs, done through the Python package."""

import sys
import tempfile
from collections.abc import Callable
from typing import Any

import lakewright
import pyarrow as pa
import pyarrow.parquet as pq
from lakewright.reports import WriteSummary

from benches.peers.worker import Job, Outcome, count, serve, small_commits, timed

BATCH_ROWS = 32_768


class Driver:
    table_class = lakewright.Table

    def rows(self, path: str) -> Any:
        return pq.ParquetFile(path).iter_batches(BATCH_ROWS)

    def open(self, job: Job) -> Any:
        return self.table_class(job["table"], conf=job["conf"])

    def load(self, job: Job) -> Outcome:
        return self._write(job, lambda rows: self.create(job).insert(rows))

    def load_from_memory(self, job: Job) -> Outcome:
        return timed(lambda rows: check(self.create(job).insert(rows)), [list(self.rows(job["input"]))])

    def create(self, job: Job) -> Any:
        layout = {
            "key": job["key"],
            "partition_by": job["partition"] or (),
            "ordering": job["ordering"] or (),
        }
        options = {
            "table_type": job["type"],
            "version": job.get("version"),
            "conf": job["conf"],
            "exist_ok": True,
        }
        return self.table_class.create(job["table"], **layout, **options)

    def upsert(self, job: Job) -> Outcome:
        return self._write(job, lambda rows: self.open(job).upsert(rows))

    def delete(self, job: Job) -> Outcome:
        return self._write(job, lambda rows: self.open(job).delete(rows))

    def append_each(self, job: Job) -> Outcome:
        table = self.open(job)
        return timed(lambda rows: check(table.insert(rows)), small_commits(job))

    def upsert_each(self, job: Job) -> Outcome:
        table = self.open(job)
        return timed(lambda rows: check(table.upsert(rows)), small_commits(job))

    def scan(self, job: Job) -> Outcome:
        return timed(lambda _: count(self.open(job).scan().to_batches()), [None])

    def look_up(self, job: Job) -> Outcome:
        table = self.open(job)
        filters = [
            " and ".join(f"{column} = {value!r}" for column, value in key.items()) for key in job["keys"]
        ]
        return timed(lambda where: len(table.scan(where=where).to_pyarrow()), filters)

    def compact(self, job: Job) -> Outcome:
        return timed(lambda _: self.open(job).compact(), [None])

    def upgrade(self, job: Job) -> Outcome:
        return timed(lambda _: self.open(job).upgrade(9), [None])

    def serve(self) -> None:
        writes = (
            self.load,
            self.load_from_memory,
            self.upsert,
            self.delete,
            self.append_each,
            self.upsert_each,
        )
        serve(
            {verb.__name__: verb for verb in (*writes, self.scan, self.look_up, self.compact, self.upgrade)}
        )

    def _write(self, job: Job, write: Callable[[Any], WriteSummary]) -> Outcome:
        return timed(lambda path: check(write(self.rows(path))), [job["input"]])


def check(done: WriteSummary) -> None:
    """A service that fails after a commit would make the commit look cheap, so it fails the run."""
    if done["warnings"]:
        sys.exit("; ".join(done["warnings"]))


def warm_up() -> None:
    """Loads the modules that the first call would, which counts as Python's start-up."""
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"id": [1]}), f"{folder}/input")
        table = lakewright.Table.create(f"{folder}/table", key="id")
        table.insert(Driver().rows(f"{folder}/input"))
        table.scan().to_pyarrow()


if __name__ == "__main__":
    warm_up()
    Driver().serve()
