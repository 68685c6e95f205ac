"""Lance, in its own encodings, which are its quickest. It has no partitions."""

import tempfile
from collections.abc import Iterable

import lance
import pyarrow as pa
import pyarrow.parquet as pq

from benches.peers.worker import Job, Outcome, count, serve, small_commits, stream, timed


def read_rows(job: Job) -> Iterable[pa.RecordBatch]:
    batches: Iterable[pa.RecordBatch] = lance.dataset(job["table"]).to_batches(
        batch_size=32_768, scan_in_order=False
    )
    return batches


def merge(job: Job, rows: pa.Table) -> None:
    newer = job["ordering"] and f"source.{job['ordering']} >= target.{job['ordering']}"
    merging = lance.dataset(job["table"]).merge_insert(job["key"])
    merging.when_matched_update_all(newer).when_not_matched_insert_all().execute(rows)


def load(job: Job) -> Outcome:
    return timed(lambda path: lance.write_dataset(stream(path), job["table"]), [job["input"]])


def upsert(job: Job) -> Outcome:
    return timed(lambda path: merge(job, pq.read_table(path)), [job["input"]])


def delete(job: Job) -> Outcome:
    def step(path: str) -> None:
        keys = pq.read_table(path, columns=job["key"])
        lance.dataset(job["table"]).merge_insert(job["key"]).when_matched_delete().execute(keys)

    return timed(step, [job["input"]])


def delete_where(job: Job) -> Outcome:
    return timed(lambda match: lance.dataset(job["table"]).delete(match), [job["filter"]])


def append_each(job: Job) -> Outcome:
    return timed(lance.dataset(job["table"]).insert, small_commits(job))


def scan(job: Job) -> Outcome:
    return timed(lambda _: count(read_rows(job)), [None])


def look_up(job: Job) -> Outcome:
    dataset = lance.dataset(job["table"])
    filters = [" and ".join(f"{column} = {key[column]!r}" for column in key) for key in job["keys"]]
    return timed(lambda match: dataset.to_table(filter=match).num_rows, filters)


def warm_up() -> None:
    """Starts the thread pools and loads the code, which counts as Python's start-up."""
    with tempfile.TemporaryDirectory() as folder:
        job = {"table": folder, "key": ["id"], "ordering": None}
        rows = pa.table({"id": [1], "value": [1]})
        lance.write_dataset(rows, folder)
        merge(job, rows)
        scan(job)


if __name__ == "__main__":
    warm_up()
    serve({verb.__name__: verb for verb in (load, upsert, delete, delete_where, append_each, scan, look_up)})
