"""What it costs to keep the metadata table with the indexes that Spark builds by default."""

from pathlib import Path

from benches import large_tables as large
from benches.bench import Bench, Sample
from benches.engines import LAKEWRIGHT

ENABLED = {"hoodie.metadata.enable": "true"}
DEFAULT_INDEXES = ("files", "column_stats", "partition_stats")
CHANGE = "upsert-1"


def upsert(bench: Bench, kind: str) -> Sample:
    def load(table: Path) -> None:
        job = bench.job("load", table, ENABLED, input=bench.inputs.file("base"), type=kind)
        bench.engine.run(job, timed=False)

    with bench.copy_of(bench.kept(f"{kind}-metadata", load)) as table:
        before = index_files(table)
        job = bench.job("upsert", table, ENABLED, input=bench.inputs.file(CHANGE), type=kind)
        sample = large.write(bench, job, CHANGE)
        if not all(old < new for old, new in zip(before, index_files(table), strict=True)):
            raise RuntimeError(f"{bench.engine.name} did not add to each of {DEFAULT_INDEXES}")
    if bench.engine.name == LAKEWRIGHT:
        sample.growth = sample.value / large.change(bench, "upsert", kind, CHANGE).value
    return sample


def index_files(table: Path) -> list[set[Path]]:
    return [set((table / ".hoodie/metadata" / index).iterdir()) for index in DEFAULT_INDEXES]
