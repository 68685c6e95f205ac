"""The workloads on tables of millions of rows."""

from pathlib import Path
from statistics import median

import pyarrow.parquet as pq

from benches.bench import Bench, Sample, copy_table
from benches.engines import LAKEWRIGHT, SPARK
from benches.inputs import FIVE_UPSERTS
from benches.peers.worker import Job

SCANS = 3
# Repeating the five upserts leaves the same rows.
BACKLOG_ROUNDS = 4


def write(bench: Bench, job: Job, result: str) -> Sample:
    [outcome] = bench.engine.run(job)
    bench.check(job, bench.inputs.expected(result))
    return Sample.of(outcome)


def read(bench: Bench, table: Path, result: str) -> Sample:
    outcomes = bench.engine.run(bench.job("scan", table), times=SCANS)
    if any(outcome["rows"] != bench.inputs.expected(result).rows for outcome in outcomes):
        raise RuntimeError(f"{bench.engine.name} scanned the wrong number of rows: {outcomes}")
    return Sample(median(outcome["seconds"][0] for outcome in outcomes), outcomes[-1]["peak_kib"])


def loaded(bench: Bench, kind: str = "cow") -> Path:
    """The table after its first load. Only Hudi has two kinds."""
    kind = kind if bench.engine.name in (LAKEWRIGHT, SPARK) else "cow"

    def make(table: Path) -> None:
        bench.engine.run(bench.job("load", table, input=bench.inputs.file("base"), type=kind), timed=False)

    return bench.kept(kind, make)


def after_five_upserts(bench: Bench, rounds: int = 1) -> Path:
    """Spark gets the table that we wrote, so that both merge and compact the same files."""
    bench = bench.ours() if bench.engine.name == SPARK else bench
    conf = without_compaction(bench)

    def make(table: Path) -> None:
        copy_table(loaded(bench, "mor"), table)
        with bench.engine.worker(timed=False) as worker:
            for name in FIVE_UPSERTS * rounds:
                worker.send(bench.job("upsert", table, conf, input=bench.inputs.file(name), type="mor"))
                worker.receive()
        bench.check(bench.job("dump", table), bench.inputs.expected(FIVE_UPSERTS[-1]))

    return bench.kept(f"{5 * rounds}-upserts", make)


def without_compaction(bench: Bench) -> dict[str, str]:
    return {"hoodie.compact.inline": "false"} if bench.engine.name == LAKEWRIGHT else {}


def load(bench: Bench) -> Sample:
    with bench.new_folder() as table:
        sample = write(bench, bench.job("load", table, input=bench.inputs.file("base")), "base")
        sample.note = f"{sum(file.stat().st_size for file in table.rglob('*')) / 2**20:.0f} MiB on disk"
        bench.kept("cow", table.rename)
        return sample


def load_from_memory(bench: Bench) -> Sample:
    with bench.new_folder() as table:
        return write(bench, bench.job("load_from_memory", table, input=bench.inputs.file("base")), "base")


def change(bench: Bench, verb: str, kind: str, name: str) -> Sample:
    with bench.copy_of(loaded(bench, kind)) as table:
        return write(bench, bench.job(verb, table, input=bench.inputs.file(name), type=kind), name)


def delete_where(bench: Bench, kind: str) -> Sample:
    column, bound = bench.inputs.shape.rare
    with bench.copy_of(loaded(bench, kind)) as table:
        return write(bench, bench.job("delete_where", table, filter=f"{column} < {bound}"), "delete-where")


def backlog_scan(bench: Bench) -> Sample:
    return read(bench, after_five_upserts(bench, BACKLOG_ROUNDS), FIVE_UPSERTS[-1])


def backlog_upsert(bench: Bench) -> Sample:
    with bench.copy_of(after_five_upserts(bench, BACKLOG_ROUNDS)) as table:
        rows = bench.inputs.file(FIVE_UPSERTS[-1])
        return write(
            bench, bench.job("upsert", table, without_compaction(bench), input=rows), FIVE_UPSERTS[-1]
        )


def scan(bench: Bench) -> Sample:
    return read(bench, loaded(bench), "base")


def merged_scan(bench: Bench) -> Sample:
    clean = scan(bench) if bench.engine.name == LAKEWRIGHT else None
    sample = read(bench, after_five_upserts(bench), FIVE_UPSERTS[-1])
    sample.growth = sample.value / clean.value if clean else None
    return sample


def compact(bench: Bench) -> Sample:
    with bench.copy_of(after_five_upserts(bench)) as table:
        # Base files alone must now give every row, which shows that every log was compacted.
        return write(bench, bench.job("compact", table, read_optimized=True), FIVE_UPSERTS[-1])


def look_up(bench: Bench) -> Sample:
    keys = pq.read_table(bench.inputs.file("lookups"), columns=list(bench.inputs.shape.key)).to_pylist()
    [outcome] = bench.engine.run(bench.job("look_up", loaded(bench), keys=keys))
    if outcome["rows"] != len(keys):
        raise RuntimeError(f"{bench.engine.name} found {outcome['rows']} rows for {len(keys)} keys")
    return Sample(1000 * median(outcome["seconds"]), outcome["peak_kib"])
