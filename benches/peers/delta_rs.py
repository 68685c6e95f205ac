"""delta-rs, with zstd at level 1, partition pruning in merges, and the quicker of its two readers."""

import tempfile
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, WriterProperties, write_deltalake
from deltalake.exceptions import CommitFailedError

from benches.peers.worker import Job, Outcome, count, serve, small_commits, stream, timed

WRITING = {
    "writer_properties": WriterProperties(compression="ZSTD", compression_level=1),
    "commit_properties": CommitProperties(max_commit_retries=10_000),
}


def open_table(job: Job) -> DeltaTable:
    return DeltaTable(job["table"], storage_options=job["conf"] or None)


def read_rows(job: Job) -> pa.RecordBatchReader:
    return pa.RecordBatchReader.from_stream(open_table(job).scan())


def write_new_table(job: Job, rows: Any) -> None:
    write_deltalake(
        job["table"], rows, partition_by=job["partition"], storage_options=job["conf"] or None, **WRITING
    )


def merge(job: Job, table: DeltaTable, rows: pa.Table) -> Any:
    match = " and ".join(f"t.{column} = s.{column}" for column in [job["partition"], *job["key"]])
    return table.merge(rows, match, source_alias="s", target_alias="t", **WRITING)


def merge_with_retries(job: Job, table: DeltaTable, rows: pa.Table) -> None:
    newer = job["ordering"] and f"s.{job['ordering']} >= t.{job['ordering']}"
    while True:
        try:
            merge(job, table, rows).when_matched_update_all(newer).when_not_matched_insert_all().execute()
            return
        except CommitFailedError:
            table.update_incremental()


def load(job: Job) -> Outcome:
    return timed(lambda path: write_new_table(job, stream(path)), [job["input"]])


def upsert(job: Job) -> Outcome:
    def step(path: str) -> None:
        merge_with_retries(
            job,
            open_table(job),
            pq.read_table(path) if path.endswith(".parquet") else stream(path).read_all(),
        )

    return timed(step, [job["input"]])


def delete_where(job: Job) -> Outcome:
    return timed(lambda match: open_table(job).delete(match, **WRITING), [job["filter"]])


def export(job: Job) -> Outcome:
    def step(path: str) -> None:
        rows = open_table(job).to_pyarrow_dataset().scanner().to_reader()
        with pyarrow.csv.CSVWriter(path, rows.schema) as writer:
            for batch in rows:
                writer.write(batch)

    return timed(step, [job["output"]])


def delete(job: Job) -> Outcome:
    def step(path: str) -> None:
        merge(job, open_table(job), pq.read_table(path)).when_matched_delete().execute()

    return timed(step, [job["input"]])


def append_each(job: Job) -> Outcome:
    table = open_table(job)
    return timed(lambda rows: write_deltalake(table, rows, mode="append", **WRITING), small_commits(job))


def upsert_each(job: Job) -> Outcome:
    table = open_table(job)
    return timed(lambda rows: merge_with_retries(job, table, rows), small_commits(job))


def quickest(job: Job, readers: list[Callable[[Any], int]], arguments: list[Any]) -> Outcome:
    # On S3 we count requests, so only one reader runs.
    outcomes = [timed(reader, arguments) for reader in (readers[:1] if job["conf"] else readers)]
    return min(outcomes, key=lambda outcome: sum(outcome["seconds"]))


def scan(job: Job) -> Outcome:
    readers: list[Callable[[Any], int]] = [
        lambda _: count(read_rows(job)),
        lambda _: count(open_table(job).to_pyarrow_dataset().to_batches()),
    ]
    return quickest(job, readers, [None])


def look_up(job: Job) -> Outcome:
    table = open_table(job)
    dataset = None if job["conf"] else table.to_pyarrow_dataset()

    def with_pyarrow(key: dict[str, Any]) -> int:
        assert dataset is not None
        match = pq.filters_to_expression([(column, "=", value) for column, value in key.items()])
        return count(dataset.to_batches(filter=match))

    def with_datafusion(key: dict[str, Any]) -> int:
        return count(table.scan(predicate=" and ".join(f"{column} = {key[column]!r}" for column in key)))

    return quickest(job, [with_datafusion, with_pyarrow], job["keys"])


def warm_up() -> None:
    """Starts the thread pools and loads the code, which counts as Python's start-up."""
    with tempfile.TemporaryDirectory() as folder:
        job: Job = {"table": folder, "key": ["id"], "partition": "part", "ordering": None, "conf": {}}
        rows = pa.table({"id": [1], "part": ["a"], "value": [1]})
        write_new_table(job, rows)
        merge_with_retries(job, open_table(job), rows)
        scan(job)


if __name__ == "__main__":
    warm_up()
    writes = (load, upsert, delete, delete_where, append_each, upsert_each)
    serve({verb.__name__: verb for verb in (*writes, scan, look_up, export)})
