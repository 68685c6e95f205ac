"""Hudi 1.2.0 on Spark, with every core, zstd at level 1 and, unless a job asks, no metadata table."""

import os
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from benches.peers.worker import Job, Outcome, serve, small_commits, timed
from tests.servers.java_hudi.session import change_version, start_spark

CORES = str(os.cpu_count())
SETTINGS = {
    "spark.master": "local[*]",
    "spark.driver.memory": "8g",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.sql.shuffle.partitions": CORES,
    "spark.hadoop.parquet.compression.codec.zstd.level": "1",
}
HUDI = {
    "hoodie.metadata.enable": "false",
    "hoodie.parquet.compression.codec": "zstd",
    # It would listen on every interface. On a local disk, direct markers do its job.
    "hoodie.embed.timeline.server": "false",
    "hoodie.write.markers.type": "DIRECT",
}


class Spark:
    def __init__(self, session: SparkSession) -> None:
        self._session = session
        for key, value in HUDI.items():
            session.conf.set(key, value)

    def _write(self, job: Job, operation: str, rows: DataFrame) -> None:
        writing = {
            "operation": operation,
            "table.type": {"cow": "COPY_ON_WRITE", "mor": "MERGE_ON_READ"}[job["type"]],
            "recordkey.field": ",".join(job["key"]),
            "partitionpath.field": job["partition"],
            **({"precombine.field": job["ordering"]} if job["ordering"] else {}),
        }
        options = {f"hoodie.datasource.write.{key}": value for key, value in writing.items()}
        options |= {"hoodie.table.name": "bench", **HUDI, **job["conf"]}
        rows.write.format("hudi").options(**options).mode("append").save(job["table"])

    def _write_input(self, job: Job, operation: str) -> Outcome:
        return timed(
            lambda path: self._write(job, operation, self._session.read.parquet(path)), [job["input"]]
        )

    def load(self, job: Job) -> Outcome:
        return self._write_input(job, "bulk_insert")

    def upsert(self, job: Job) -> Outcome:
        return self._write_input(job, "upsert")

    def append_each(self, job: Job) -> Outcome:
        commits = []
        with tempfile.TemporaryDirectory() as folder:
            for number, rows in enumerate(small_commits(job)):
                pq.write_table(pa.table(rows), f"{folder}/{number}")
                commits.append(self._session.read.parquet(f"{folder}/{number}").localCheckpoint())
        return timed(lambda rows: self._write(job, "bulk_insert", rows), commits)

    def scan(self, job: Job) -> Outcome:
        def user_columns() -> DataFrame:
            rows = self._session.read.format("hudi").load(job["table"])
            return rows.drop(*(name for name in rows.columns if name.startswith("_hoodie_")))

        outcome = timed(lambda _: user_columns().write.format("noop").mode("append").save(), [None])
        return {**outcome, "rows": user_columns().count()}

    def compact(self, job: Job) -> Outcome:
        self._session.conf.set("hoodie.compact.inline.max.delta.commits", "1")
        call = f"call run_compaction(op => 'scheduleandexecute', path => '{job['table']}')"
        return timed(lambda _: self._session.sql(call).collect(), [None])

    def upgrade(self, job: Job) -> Outcome:
        options = {"hoodie.table.name": "bench", **HUDI}
        return timed(lambda path: change_version(self._session, path, 9, options), [job["table"]])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        spark = Spark(start_spark("1.2.0", Path(scratch), SETTINGS))
        verbs = (spark.load, spark.upsert, spark.append_each, spark.scan, spark.compact, spark.upgrade)
        serve({verb.__name__: verb for verb in verbs})
