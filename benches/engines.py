"""Runs jobs on Lakewright and its peers, each in a process of its own so that its peak memory is known."""

import copy
import functools
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import pyarrow as pa

from benches.peers.worker import Job, Outcome
from scripts.fetch import hudi_python

LAKEWRIGHT, DELTA, LANCE, SPARK = "Lakewright", "delta-rs", "Lance", "Spark"
MODULES = {DELTA: "benches.peers.delta_rs", LANCE: "benches.peers.lance_format", SPARK: "benches.peers.spark"}


class Worker:
    """A process that prints `ready`, then answers each line of JSON with one."""

    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self._process.stdin is not None and self._process.stdout is not None
        self._jobs, self._replies = self._process.stdin, self._process.stdout
        self._next_line()

    def send(self, job: Job) -> None:
        print(json.dumps(job, default=str), file=self._jobs, flush=True)

    def receive(self) -> Outcome:
        outcome: Outcome = json.loads(self._next_line())
        return outcome

    def close(self) -> None:
        self._jobs.close()
        self._process.wait()

    def _next_line(self) -> str:
        # Java prints an occasional warning to stdout.
        for line in self._replies:
            if line.startswith(("{", "ready")):
                return str(line)
        raise RuntimeError(f"{self._process.args!r} ended with status {self._process.wait()}")


class Engine:
    def __init__(
        self,
        name: str,
        driver: list[str],
        wrapper: list[str],
        conf: dict[str, str],
        binary: str | None = None,
    ) -> None:
        """`wrapper` goes in front of our driver when it is timed, and `conf` is added to our settings."""
        self.name = name
        self.conf = conf if name == LAKEWRIGHT else {}
        self._driver, self._binary = driver, binary
        python = hudi_python("1.2.0") if name == SPARK else sys.executable
        self._command = driver if name == LAKEWRIGHT else [python, "-m", MODULES[name]]
        self._wrapper = wrapper if name == LAKEWRIGHT else []
        self._warm_spark: Worker | None = None

    def run(self, job: Job, *, timed: bool = True, times: int = 1) -> list[Outcome]:
        with self.worker(timed=timed) as worker:
            if timed:
                # Our commits are synced, and would otherwise wait for what the last engine left unwritten.
                os.sync()
            outcomes = []
            for _ in range(times):
                worker.send(job)
                outcomes.append(worker.receive())
            return outcomes

    def worker(self, *, timed: bool = True) -> AbstractContextManager[Worker]:
        if self.name != SPARK:
            return fresh_worker([*(self._wrapper if timed else []), *self._command])
        self._warm_spark = self._warm_spark or Worker(self._command)
        return nullcontext(self._warm_spark)

    def by_command(self) -> Engine:
        """Lakewright through its command. A peer has only one interface."""
        if self.name != LAKEWRIGHT:
            return self
        engine, binary = copy.copy(self), self._binary or build_release("--package=lakewright-cli")
        engine._command = [sys.executable, "-m", "benches.command_driver", binary]
        return engine

    def read_back(self, job: Job) -> Iterator[pa.RecordBatch]:
        """The rows of the job's table. What Spark wrote is a Hudi table too, so our driver reads it."""
        if self.name in (DELTA, LANCE):
            yield from importlib.import_module(MODULES[self.name]).read_rows(job)
            return
        command = [*self._driver, json.dumps({**job, "verb": "dump"}, default=str)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as dump:
            yield from pa.ipc.open_stream(dump.stdout)


@functools.cache
def build_release(*target: str) -> str:
    command = ["cargo", "build", "--release", *target, "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return str(next(filter(None, (json.loads(message).get("executable") for message in messages))))


@contextmanager
def fresh_worker(command: list[str]) -> Iterator[Worker]:
    worker = Worker(command)
    try:
        yield worker
    finally:
        worker.close()
