"""Ctrl-C stops a call, leaves the table as it was, and leaves the handle usable."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Iterator

import pyarrow as pa
import pytest
from lakewright import Table
from support import files, orders, versions
from test_data import Opaque


@pytest.fixture(autouse=True)
def ctrl_c_raises() -> Iterator[None]:
    """A shell ignores SIGINT for the jobs that it runs in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press_ctrl_c() -> None:
    os.kill(os.getpid(), signal.SIGINT)


def test_an_endless_insert(table: Table) -> None:
    before = files(table)
    streaming = Table(table.location, conf={"lakewright.memory.budget.bytes": 1 << 16})

    def press_once_it_has_begun() -> None:
        while len(table.timeline()) == 1:
            time.sleep(0.01)
        press_ctrl_c()

    # No Python code runs between these batches, so only Lakewright can notice the signal.
    batch = orders(range(10, 1000)).to_batches()[0]
    endless = Opaque(pa.RecordBatchReader.from_batches(batch.schema, itertools.repeat(batch)))
    threading.Thread(target=press_once_it_has_begun, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        streaming.insert(endless)
    while table.status()["pending"]:
        time.sleep(0.01)
    assert {path for path in files(table) if "heartbeat" not in str(path)} == before
    assert streaming.upsert(orders([1], 2))["updated"] == 1


def test_a_write_that_waits_for_the_lock_never_commits(table: Table) -> None:
    def rows() -> Iterator[pa.Table]:
        yield orders([1], 3)
        threading.Timer(0.2, press_ctrl_c).start()

    waiting = Table(table.location)
    with table.lock(), pytest.raises(KeyboardInterrupt):
        waiting.upsert(rows())
    # This one queues behind the interrupted write.
    waiting.upsert(orders([1], 2))
    assert versions(table.scan())[1] == 2
