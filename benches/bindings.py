"""Measures Python or the command against the Rust library, or our writer against Hudi's on Spark clusters.

Both sides run the workloads of scripts/bench in turn, and every result is checked.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benches.bench import Bench
from benches.engines import LAKEWRIGHT, SPARK, Engine, build_release
from benches.inputs import Inputs
from benches.run import SPARK_WARM_UP_SCALE, middle
from benches.shapes import SHAPES, SMALL
from benches.workloads import WORKLOADS
from scripts.fetch import cache_folder, hudi_python

ON_BOTH = ["load", "cow-upsert-1", "cow-upsert-10-all", "mor-upsert-1", "scan", "compaction"]
DEFAULTS = {
    "python": [
        *ON_BOTH,
        "load-from-memory",
        "mor-delete-1",
        "merged-scan",
        "look-up",
        "commit",
        "upgrade-cow",
    ],
    "command": [
        *(name for name in ON_BOTH if name != "scan"),
        "mor-delete-1",
        "mor-delete-where",
        "upgrade-cow",
    ],
    "spark": ON_BOTH,
}


class Relayed(Engine):
    """Runs its jobs with `command`. The Rust driver reads the result back."""

    def __init__(self, name: str, driver: str, command: list[str]) -> None:
        super().__init__(name, [driver], [], {})
        self._command = command

    def close(self) -> None:
        if self._warm_spark:
            self._warm_spark.close()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench-bindings", description=__doc__)
    option = parser.add_argument
    option("binding", choices=list(DEFAULTS))
    option("workloads", nargs="*", help="default: those that the interface has")
    option("--shape", choices=[shape.name for shape in SHAPES], default=SHAPES[0].name)
    option("--scale", type=float, default=1, help="multiplies the rows")
    option("--repeat", type=int, default=1, help="measure this many times and report the median")
    option("--binary", help="use this build of the command")
    option("--driver", help="use this build of benches/driver.rs")
    return parser.parse_args()


def contenders(binding: str, rust: Engine, driver: str, stack: ExitStack) -> dict[str, Engine]:
    """The ratio is the first one's figure over the second's."""
    if binding == "command":
        return {"Command": rust.by_command(), "Rust": rust}
    if binding == "python":
        return {
            "Python": Relayed(LAKEWRIGHT, driver, [sys.executable, "-m", "benches.python_driver"]),
            "Rust": rust,
        }
    engines: dict[str, Engine] = {}
    for title, python in ("Hudi", hudi_python("1.2.0")), (LAKEWRIGHT, sys.executable):
        engines[title] = engine = Relayed(
            SPARK, driver, [python, "-m", "benches.peers.on_cluster", title.lower()]
        )
        stack.callback(engine.close)
    return engines


def main() -> None:
    arguments = parse_arguments()
    workloads = {workload.name: workload for workload in WORKLOADS}
    [large] = [shape for shape in SHAPES if shape.name == arguments.shape]
    driver = arguments.driver or build_release("--example=bench-driver")
    rust = Engine(LAKEWRIGHT, [driver], [], {}, arguments.binary)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder(), prefix="bench-")))
        engines = contenders(arguments.binding, rust, driver, stack)
        print(f"| Workload | {' | '.join(engines)} | Ratio |\n| --- | --- | --- | --- |")
        for workload in (workloads[name] for name in arguments.workloads or DEFAULTS[arguments.binding]):
            scales = [SPARK_WARM_UP_SCALE] * (arguments.binding == "spark") + [
                arguments.scale
            ] * arguments.repeat
            rounds = []
            for scale in scales:
                inputs = Inputs(large if workload.large else SMALL, scale)
                benches = [Bench(engine, rust, inputs, scratch / title) for title, engine in engines.items()]
                for bench in benches:
                    bench.scratch.mkdir(exist_ok=True)
                rounds.append([workload.measure(bench) for bench in benches])
            first, second = (
                middle(list(samples)).value for samples in zip(*rounds[-arguments.repeat :], strict=True)
            )
            unit = workload.unit
            print(
                f"| {workload.name} | {first:.3g} {unit} | {second:.3g} {unit} | {first / second:.2f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
