"""Measures Lakewright beside its peers and checks every result. docs/benchmark.md gives the method."""

import argparse
import fnmatch
import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

from benches.bench import Bench, Sample
from benches.engines import DELTA, LAKEWRIGHT, LANCE, SPARK, Engine, build_release
from benches.inputs import Inputs
from benches.report import Results, Row
from benches.shapes import SHAPES, SMALL, Shape
from benches.workloads import WORKLOADS, Workload
from scripts.fetch import cache_folder

PEERS = {peer.lower(): peer for peer in (DELTA, LANCE, SPARK)}
SPARK_WARM_UP_SCALE = 0.02


def parse_arguments() -> argparse.Namespace:
    names = " ".join(workload.name for workload in WORKLOADS)
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__, epilog=f"workloads: {names}")
    shapes = [shape.name for shape in SHAPES]
    option = parser.add_argument
    option("workloads", nargs="*", default=["*"], help="names, or patterns such as 'cow-*' (default: all)")
    option("--shapes", nargs="+", choices=shapes, default=shapes)
    option("--scale", type=float, default=1, help="multiplies the rows; below 1, also the commits")
    option("--peers", nargs="*", choices=list(PEERS), default=["delta-rs", "lance"], help="none: only us")
    option("--spark", action="store_true", help="add Hudi on Spark to the peers")
    option("--repeat", type=int, default=1, help="measure this many times and report the median")
    option("--conf", action="append", default=[], metavar="KEY=VALUE", help="a setting for Lakewright")
    option("--folder", type=Path, default=cache_folder(), help="tables are written under this folder")
    option(
        "--results", type=Path, metavar="FILE", help="add to the results in this file, and report them all"
    )
    option("--chart", type=Path, metavar="FILE", help="draw the ratios into this SVG or PNG file")
    option("--binary", help="use this build of the command")
    option("--driver", help="use this build of benches/driver.rs")
    option(
        "--wrap", default="", metavar="COMMAND", help="run our timed processes under it, such as a profiler"
    )
    arguments = parser.parse_args()
    for pattern in arguments.workloads:
        if not fnmatch.filter(names.split(), pattern):
            parser.error(f"no workload matches {pattern}")
    return arguments


class Run:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        driver = [arguments.driver or build_release("--example=bench-driver")]
        conf = dict(setting.split("=", 1) for setting in arguments.conf)
        names = [
            LAKEWRIGHT,
            *(PEERS[peer] for peer in arguments.peers),
            *([SPARK] if arguments.spark else []),
        ]
        self._engines = {
            name: Engine(name, driver, shlex.split(arguments.wrap), conf, arguments.binary) for name in names
        }
        self._arguments = arguments
        self._scratch = scratch

    def compare(self, workload: Workload, shape: Shape) -> dict[str, Sample]:
        """Engines take turns, so that a slow spell of the machine falls on all of them."""
        names = [LAKEWRIGHT, *(peer for peer in workload.peers if peer in self._engines)]
        if SPARK in names:
            self._measure(workload, SPARK, shape, SPARK_WARM_UP_SCALE)
        rounds = [
            {name: self._measure(workload, name, shape, self._arguments.scale) for name in names}
            for _ in range(self._arguments.repeat)
        ]
        return {name: middle([samples[name] for samples in rounds]) for name in names}

    def _measure(self, workload: Workload, name: str, shape: Shape, scale: float) -> Sample:
        inputs = Inputs(shape, scale * workload.scale)
        bench = Bench(self._engines[name], self._engines[LAKEWRIGHT], inputs, self._scratch)
        return workload.measure(bench)


def middle(samples: list[Sample]) -> Sample:
    return sorted(samples, key=lambda sample: sample.value)[len(samples) // 2]


def main() -> None:
    arguments = parse_arguments()
    # No client may go looking for cloud credentials.
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", LANCE_LOG="error")
    chosen = [
        w for w in WORKLOADS if any(fnmatch.fnmatch(w.name, pattern) for pattern in arguments.workloads)
    ]
    start = time.monotonic()
    results = Results(arguments.results)
    with tempfile.TemporaryDirectory(dir=arguments.folder, prefix="bench-") as scratch:
        run = Run(arguments, Path(scratch).resolve())
        for shape in [*(shape for shape in SHAPES if shape.name in arguments.shapes), SMALL]:
            for workload in (workload for workload in chosen if shape.name in workload.shapes):
                row = Row(workload, shape.name, arguments.scale, run.compare(workload, shape))
                print(row.in_full(), file=sys.stderr, flush=True)
                results.add(row)
    print(f"Every result was checked. The run took {time.monotonic() - start:.0f} s.\n", file=sys.stderr)
    print(results.table())
    if arguments.chart:
        results.draw(arguments.chart)


if __name__ == "__main__":
    main()
