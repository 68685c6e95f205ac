"""Hudi's writer or ours, as an application on a cluster of the Spark that this Python has.

python -m benches.peers.on_cluster hudi|lakewright
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from lakewright.spark import SparkTable
from pyspark.sql import SparkSession

from benches.peers import spark as hudi
from benches.peers.worker import Job, Outcome, serve, timed
from benches.python_driver import Driver
from scripts.fetch import bundle_path, hudi_jdk
from tests.servers.java_hudi.session import start_spark
from tests.servers.spark_cluster import spark_cluster

JVM = {
    "spark.driver.memory": "2g",
    "spark.executor.memory": "4g",
    "spark.executor.extraJavaOptions": "-XX:+UseParallelGC",
}


class OnSpark(Driver):
    table_class = SparkTable

    def rows(self, path: str) -> Any:
        return SparkSession.active().read.parquet(path)

    def scan(self, job: Job) -> Outcome:
        outcome = timed(
            lambda _: self.open(job).to_spark().write.format("noop").mode("append").save(), [None]
        )
        return {**outcome, "rows": self.open(job).to_spark(job["key"]).count()}


def main(writer: str, settings: dict[str, str], scratch: Path) -> None:
    if writer == "hudi":
        jar = {"spark.executor.extraClassPath": str(bundle_path("1.2.0"))}
        spark = hudi.Spark(start_spark("1.2.0", scratch, {**hudi.SETTINGS, **settings, **jar}))
        serve({verb.__name__: verb for verb in (spark.load, spark.upsert, spark.scan, spark.compact)})
    else:
        builder = SparkSession.Builder().config(map={**settings, "spark.sql.warehouse.dir": str(scratch)})
        builder.getOrCreate().sparkContext.setLogLevel("OFF")
        OnSpark().serve()


if __name__ == "__main__":
    if sys.argv[1] == "hudi":
        os.environ["JAVA_HOME"] = str(hudi_jdk())
    with tempfile.TemporaryDirectory() as folder, spark_cluster(Path(folder)) as cluster:
        main(sys.argv[1], {**cluster, **JVM}, Path(folder))
