"""Measures the query layer on TPC-H and checks every result. docs/benchmark.md gives the method."""

import argparse
import tempfile
from pathlib import Path

from benches.engines import build_release
from benches.sql import paging, tpch
from benches.sql.lake import Lake
from scripts.fetch import cache_folder

WORKLOADS = {
    "tpch": tpch.measure,
    "paging": paging.against_a_local_scan,
    "pages": paging.first_and_last_page,
    "jdbc": paging.jdbc,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-sql", description=__doc__)
    option = parser.add_argument
    option("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    option("--scale", type=float, default=1, help="TPC-H's scale factor")
    option("--repeat", type=int, default=3, help="measure this many times and report the median")
    option("--binary", type=Path, help="use this build of the lakewright command")
    arguments = parser.parse_args()
    binary = arguments.binary or build_release("--package=lakewright-cli")
    with tempfile.TemporaryDirectory(dir=cache_folder(), prefix="bench-") as scratch:
        lake = Lake(str(Path(binary).resolve()), Path(scratch), arguments.scale)
        for name in arguments.workloads:
            WORKLOADS[name](lake, arguments.repeat)


if __name__ == "__main__":
    main()
