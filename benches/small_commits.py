"""The workloads that make many commits of 100 rows on a table of 10,000, and the upgrade of such tables."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benches.bench import Bench, Sample
from benches.digest import Digest, digest
from benches.engines import LAKEWRIGHT, SPARK
from benches.inputs import with_column
from benches.large_tables import loaded
from benches.peers.worker import COMMIT_ROWS

NO_SYNC = {"lakewright.sync": "false"}
# The commits that Hudi's default retention may leave in the active timeline.
ACTIVE_COMMITS = 30


@dataclass
class Commits:
    """An input file for each writer, and the table's rows once all are committed."""

    files: list[Path]
    expected: Digest


def make_commits(bench: Bench, verb: str, count: int, writers: int = 1) -> Commits:
    """Appends have new keys. Upserts pick stored keys at random, each writer from a share of its own."""
    base = pq.read_table(bench.inputs.file("base"))
    random = np.random.default_rng(0)
    files, written = [], [base]
    for writer in range(writers):
        share = np.arange(writer, len(base), writers)
        picks = np.concatenate(
            [random.choice(share, COMMIT_ROWS, replace=False) for _ in range(count // writers)]
        )
        rows = with_column(base.take(picks), "amount", pa.array(random.random(len(picks))))
        if verb == "append_each":
            rows = with_column(rows, "id", pa.array(len(base) + writer * len(rows) + np.arange(len(rows))))
        files.append(bench.scratch / f"{verb}-{count}-{writer}-of-{writers}.parquet")
        pq.write_table(rows, files[-1])
        written.append(rows)
    history = pa.concat_tables(written)
    _, from_the_end = np.unique(history["id"].to_numpy()[::-1], return_index=True)
    return Commits(files, digest(history.take(len(history) - 1 - from_the_end)))


def scaled(bench: Bench, count: int) -> int:
    """Fewer commits below scale 1, for a quick trial."""
    return max(int(count * min(bench.inputs.scale, 1)), min(count, 40))


def commit(bench: Bench, synced: bool) -> Sample:
    conf = NO_SYNC if bench.engine.name == LAKEWRIGHT and not synced else {}
    commits = make_commits(bench, "append_each", 20 if bench.engine.name == SPARK else scaled(bench, 300))
    with bench.copy_of(loaded(bench)) as table:
        job = bench.job("append_each", table, conf, input=commits.files[0])
        [outcome] = bench.engine.run(job)
        bench.check(job, commits.expected)
    seconds = outcome["seconds"]
    return Sample(1000 * mean(seconds), outcome["peak_kib"], note=f"median {1000 * median(seconds):.2f}")


def race(bench: Bench, verb: str, writers: int) -> Sample:
    count = 160 if verb == "append_each" else 48
    commits = make_commits(bench, verb, count, writers)
    with bench.copy_of(loaded(bench)) as table, ExitStack() as stack:
        workers = [stack.enter_context(bench.engine.worker()) for _ in range(writers)]
        os.sync()
        start = time.perf_counter()
        for worker, file in zip(workers, commits.files, strict=True):
            worker.send(bench.job(verb, table, input=file))
        peaks = [worker.receive()["peak_kib"] or 0 for worker in workers]
        seconds = time.perf_counter() - start
        bench.check(bench.job(verb, table), commits.expected)
    return Sample(count / seconds, max(peaks))


def age(bench: Bench, verb: str, kind: str) -> Sample:
    """Means over ten and a hundred commits, so that the services which run now and then are paid for."""
    commits = make_commits(bench, verb, scaled(bench, 5_000))
    with bench.copy_of(loaded(bench, kind)) as table:
        job = bench.job(verb, table, input=commits.files[0], count_files=True)
        [outcome] = bench.engine.run(job)
        bench.check(job, commits.expected)
    seconds, files = outcome["seconds"], outcome["files"]
    early, late = seconds[5:15], seconds[-100:]
    note = (
        f"{1000 * mean(early):.2f} at commit 10; medians {1000 * median(early):.2f} and "
        f"{1000 * median(late):.2f}; files after each fifth: {', '.join(map(str, files))}"
    )
    return Sample(1000 * mean(late), outcome["peak_kib"], mean(late) / mean(early), note)


def upgrade(bench: Bench, kind: str, archived: int) -> Sample:
    """Both engines upgrade a copy of one version 6 table, which we write."""
    ours = bench.ours()
    count = scaled(bench, archived) + ACTIVE_COMMITS if archived else 13
    commits = make_commits(bench, "upsert_each", count)

    def make(table: Path) -> None:
        first = ours.job("load", table, input=bench.inputs.file("base"), type=kind, version=6)
        ours.engine.run(first, timed=False)
        ours.engine.run(ours.job("upsert_each", table, NO_SYNC, input=commits.files[0]), timed=False)

    with bench.copy_of(ours.kept(f"version-6-{kind}-{count}", make)) as table:
        job = bench.job("upgrade", table)
        [outcome] = bench.engine.run(job)
        if "hoodie.table.version=9" not in (table / ".hoodie" / "hoodie.properties").read_text():
            raise RuntimeError(f"{bench.engine.name} left the table at its old version")
        bench.check(job, commits.expected)
    [seconds] = outcome["seconds"]
    return Sample(seconds, outcome["peak_kib"], note=f"{1000 * seconds / (count + 1):.3f} ms for each commit")
