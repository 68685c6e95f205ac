"""The workloads that go through the command: text files, its start, and how much of its work is serial."""

from dataclasses import replace
from statistics import median

import pyarrow.csv
import pyarrow.parquet as pq

from benches.bench import Bench, Sample
from benches.digest import digest
from benches.large_tables import loaded, write

STARTS = 50
THREADS = {"lakewright.threads": "32"}


def by_command(bench: Bench) -> Bench:
    return replace(bench, engine=bench.engine.by_command())


def load(bench: Bench, suffix: str) -> Sample:
    """Each engine infers the types."""
    with bench.new_folder() as table:
        job = bench.job("load", table, input=bench.inputs.text_file("base", suffix))
        return write(by_command(bench), job, "base")


def upsert(bench: Bench, suffix: str) -> Sample:
    with bench.copy_of(loaded(bench)) as table:
        job = bench.job("upsert", table, input=bench.inputs.text_file("upsert-10", suffix))
        return write(by_command(bench), job, "upsert-10")


def export(bench: Bench, conf: dict[str, str] | None = None, **more: object) -> Sample:
    with bench.new_folder() as folder:
        output = folder.with_suffix(".csv")
        [outcome] = bench.engine.by_command().run(
            bench.job("export", loaded(bench), conf, output=output, **more)
        )
        types = pyarrow.csv.ConvertOptions(column_types=pq.read_schema(bench.inputs.file("base")))
        if digest(pyarrow.csv.open_csv(output, convert_options=types)) != bench.inputs.expected("base"):
            raise RuntimeError(f"{bench.engine.name} exported the wrong rows")
        return Sample.of(outcome)


def start(bench: Bench) -> Sample:
    outcomes = bench.engine.by_command().run(bench.job("timeline", loaded(bench)), times=STARTS)
    return Sample(1000 * median(outcome["seconds"][0] for outcome in outcomes))


def serial_share(bench: Bench, verb: str, kind: str, suffix: str) -> Sample:
    """The busiest thread's part of the processor time, which no number of cores can shorten."""
    if verb == "export":
        return Sample(100 * export(bench, THREADS, watch_threads=True).serial_share)
    rows = "base" if verb == "load" else "upsert-10"
    file = bench.inputs.file(rows) if suffix == "parquet" else bench.inputs.text_file(rows, suffix)
    with bench.new_folder() if verb == "load" else bench.copy_of(loaded(bench, kind)) as table:
        job = bench.job(verb, table, THREADS, input=file, type=kind, watch_threads=True)
        return Sample(100 * write(by_command(bench), job, rows).serial_share)
