"""The loop of a peer's process, which speaks the same protocol as benches/driver.rs."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

COMMIT_ROWS = 100

Job = dict[str, Any]
# What a verb measured: the seconds of each step and, for a read, the rows that it returned.
Outcome = dict[str, Any]


def serve(verbs: Mapping[str, Callable[[Job], Outcome]]) -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        job = json.loads(line)
        outcome = verbs[job["verb"]](job)
        print(json.dumps({"peak_kib": peak_memory_kib(), **outcome}), flush=True)


def peak_memory_kib() -> int | None:
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else None


def timed(step: Callable[[Any], object], arguments: Iterable[Any]) -> Outcome:
    """Times `step` on each argument. A step that reads returns its number of rows."""
    seconds, rows = [], 0
    for argument in arguments:
        start = time.perf_counter()
        result = step(argument)
        seconds.append(time.perf_counter() - start)
        rows += result if isinstance(result, int) else 0
    return {"seconds": seconds, "rows": rows}


def count(batches: Iterable[pa.RecordBatch]) -> int:
    return sum(batch.num_rows for batch in batches)


def stream(path: str) -> pa.RecordBatchReader:
    """It decodes on Arrow's threads, and gave quicker loads than one thread or a whole table did."""
    kind = {".csv": "csv", ".jsonl": "json"}.get(Path(path).suffix, "parquet")
    return ds.dataset(path, format=kind).scanner().to_reader()


def small_commits(job: Job) -> list[pa.Table]:
    rows = pq.read_table(job["input"])
    return [rows.slice(start, COMMIT_ROWS) for start in range(0, len(rows), COMMIT_ROWS)]
