"""Rows and comparisons that the tests share."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lakewright
import pyarrow as pa

ROOT = Path(__file__).resolve().parents[2]
IS_SWEEP = os.environ.get("LAKEWRIGHT_SWEEP") == "1"


def orders(ids: Iterable[int], version: int = 1) -> pa.Table:
    ids = list(ids)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "city": pa.array([("Oslo", "São Paulo")[id % 2] for id in ids], pa.string()),
            "version": pa.array([version] * len(ids), pa.int64()),
        }
    )


def versions(rows: lakewright.Rows) -> dict[int, int]:
    """Each order's version. No order may occur twice."""
    table = rows.to_pyarrow()
    found = dict(zip(table["id"].to_pylist(), table["version"].to_pylist(), strict=True))
    assert len(found) == table.num_rows
    return found


def files(table: lakewright.Table) -> set[Path]:
    """The data files, the timeline and the markers."""
    kept = (path for path in Path(table.location).rglob("*") if path.is_file())
    return {path for path in kept if ".locks" not in path.parts and "partition_metadata" not in path.name}


def python(script: str, *arguments: str, **options: Any) -> subprocess.Popen[str]:
    """Runs a script that can import what the tests can."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)
