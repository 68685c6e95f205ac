"""A standalone Spark master and two workers, listening on loopback only."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark

WORKERS = 2
START_SECONDS = 300

# SPARK_LOCAL_IP also binds the web pages of the master and the workers, which cannot be turned off.
ENVIRONMENT = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "SPARK_HOME": str(Path(pyspark.__file__).parent),
    "SPARK_DAEMON_JAVA_OPTS": "-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "SPARK_DAEMON_MEMORY": "256m",
    "PYSPARK_PYTHON": sys.executable,
    "TZ": "UTC",
}
DRIVER_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.default.parallelism": str(WORKERS),
    "spark.sql.shuffle.partitions": str(WORKERS),
    "spark.executor.cores": "1",
    # The first job waits for both executors.
    "spark.cores.max": str(WORKERS),
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{START_SECONDS}s",
}


@contextmanager
def spark_cluster(scratch: Path) -> Iterator[dict[str, str]]:
    """Yields the settings with which a driver gets one core on each worker."""
    os.environ.update(ENVIRONMENT, SPARK_LOCAL_DIRS=str(scratch))
    with ExitStack() as daemons:
        log = scratch / "master.log"
        master = daemons.enter_context(daemon("master.Master", [], log))
        [url] = wait_for(r"Starting Spark master at (spark://\S+)\s", 1, master, log)
        for number in range(WORKERS):
            folder = scratch / f"worker-{number}"
            # These are only what the worker offers: room for an executor of each of two applications.
            arguments = ["--cores", "2", "--memory", "64g", "--work-dir", str(folder), url]
            daemons.enter_context(daemon("worker.Worker", arguments, folder.with_suffix(".log")))
        wait_for("Registering worker", WORKERS, master, log)
        yield {**DRIVER_SETTINGS, "spark.master": url}


@contextmanager
def daemon(name: str, arguments: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    launcher = f"{ENVIRONMENT['SPARK_HOME']}/bin/spark-class"
    ports = ["--host", "127.0.0.1", "--port", "0", "--webui-port", "0"]
    # The daemon ends when its input closes, however this process ends. A worker takes its executors with it.
    guard = ["bash", "-c", 'exec 3<&0; (read -r <&3; kill $$) & exec "$@"', "guard"]
    command = [*guard, launcher, f"org.apache.spark.deploy.{name}", *ports, *arguments]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as process,
    ):
        yield process


def wait_for(pattern: str, times: int, master: subprocess.Popen[bytes], log: Path) -> list[str]:
    deadline = time.monotonic() + START_SECONDS
    while master.poll() is None and time.monotonic() < deadline:
        if len(found := re.findall(pattern, log.read_text())) >= times:
            return found
        time.sleep(0.1)
    raise RuntimeError(f"Spark's cluster did not start:\n{log.read_text()}")
