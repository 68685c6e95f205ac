"""The rows of the benchmark: what each measures, against whom, and its targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benches import command, metadata_table
from benches import large_tables as large
from benches import small_commits as small
from benches.bench import Bench, Sample
from benches.engines import DELTA, LANCE, SPARK
from benches.s3_requests import count_requests, time_with_delay
from benches.shapes import SHAPES, SMALL

MEMORY_TARGET_MIB = 512
GROWTH_TARGET = 1.5
# On a larger table, these may cost only this many times as much.
FOLLOW_THE_CHANGE = ("mor-upsert-1000", "look-up")
FLAT_GROWTH_TARGET = 2
RATE = "commits/s"
LARGE = tuple(shape.name for shape in SHAPES)
# The shapes that CSV can hold, less the one whose time goes into its partitions.
FLAT = ("orders", "uuid", "composite", "wide")


@dataclass(frozen=True)
class Workload:
    name: str
    measure: Callable[[Bench], Sample]
    # The peers that run it, each with how many times better than it we mean to be, if there is a target.
    peers: dict[str, float | None]
    unit: str = "s"
    shapes: tuple[str, ...] = (SMALL.name,)
    # Multiplies the rows.
    scale: float = 1

    @property
    def large(self) -> bool:
        return SMALL.name not in self.shapes


def change(name: str, verb: str, rows: str, peers: dict[str, float | None]) -> Workload:
    kind = name.split("-")[0]
    return Workload(name, partial(large.change, verb=verb, kind=kind, name=rows), peers, shapes=LARGE)


def on_s3(name: str, verb: str, kind: str, rows: str) -> list[Workload]:
    counted, timed = (
        partial(run, verb=verb, kind=kind, name=rows) for run in (count_requests, time_with_delay)
    )
    # The server, in Python, would be the limit with more rows.
    slow = Workload(f"slow-{name}", timed, {DELTA: None}, shapes=("uuid", "composite"), scale=0.1)
    return [Workload(name, counted, {DELTA: None}, "requests"), slow]


def serial(name: str, verb: str, kind: str = "cow", suffix: str = "parquet") -> Workload:
    measure = partial(command.serial_share, verb=verb, kind=kind, suffix=suffix)
    return Workload(f"serial-{name}", measure, {}, "%", ("orders", "uuid"))


WORKLOADS = [
    Workload("load", large.load, {DELTA: 1.2, LANCE: None, SPARK: 5}, shapes=LARGE),
    Workload("load-from-memory", large.load_from_memory, {}, shapes=("uuid",)),
    change("cow-upsert-1", "upsert", "upsert-1", {DELTA: 2, SPARK: 20}),
    change("cow-upsert-10", "upsert", "upsert-10", {DELTA: None, SPARK: None}),
    change("cow-upsert-10-all", "upsert", "upsert-10-all", {DELTA: 1.3, SPARK: None}),
    change("mor-upsert-1", "upsert", "upsert-1", {DELTA: 10, LANCE: 1, SPARK: None}),
    change("mor-upsert-1000", "upsert", "upsert-1000", {LANCE: None}),
    change("mor-upsert-repeats", "upsert", "upsert-repeats", {}),
    change("mor-delete-1", "delete", "delete-1", {DELTA: None, LANCE: 1}),
    Workload("cow-delete-where", partial(large.delete_where, kind="cow"), {DELTA: None}, shapes=LARGE),
    Workload("mor-delete-where", partial(large.delete_where, kind="mor"), {LANCE: None}, shapes=LARGE),
    *(
        Workload(
            f"{kind}-upsert-metadata", partial(metadata_table.upsert, kind=kind), {SPARK: 10}, shapes=LARGE
        )
        for kind in ("cow", "mor")
    ),
    Workload("scan", large.scan, {DELTA: 1.2, LANCE: None, SPARK: 2}, shapes=LARGE),
    Workload("merged-scan", large.merged_scan, {LANCE: None, SPARK: None}, shapes=LARGE),
    Workload("backlog-scan", large.backlog_scan, {LANCE: None}, shapes=FLAT),
    Workload("backlog-upsert", large.backlog_upsert, {LANCE: None}, shapes=FLAT),
    Workload("compaction", large.compact, {SPARK: 10}, shapes=LARGE),
    Workload("look-up", large.look_up, {DELTA: 2, LANCE: None}, "ms", shapes=LARGE),
    Workload("csv-load", partial(command.load, suffix="csv"), {DELTA: None}, shapes=FLAT),
    Workload("json-load", partial(command.load, suffix="jsonl"), {DELTA: None}, shapes=FLAT),
    Workload("csv-upsert", partial(command.upsert, suffix="csv"), {DELTA: None}, shapes=FLAT),
    Workload("csv-export", command.export, {DELTA: None}, shapes=FLAT),
    serial("load", verb="load"),
    serial("csv-load", verb="load", suffix="csv"),
    serial("cow-upsert", verb="upsert"),
    serial("mor-upsert", verb="upsert", kind="mor"),
    serial("csv-export", verb="export"),
    Workload("start", command.start, {}, "ms"),
    Workload("commit", partial(small.commit, synced=True), {DELTA: None, LANCE: None, SPARK: None}, "ms"),
    Workload("commit-no-sync", partial(small.commit, synced=False), {DELTA: 2, LANCE: None}, "ms"),
    *(
        Workload(
            f"writers-{verb}-{count}",
            partial(small.race, verb=f"{verb}_each", writers=count),
            {DELTA: 2},
            RATE,
        )
        for verb in ("append", "upsert")
        for count in (1, 2, 8)
    ),
    Workload("age-cow-upsert", partial(small.age, verb="upsert_each", kind="cow"), {}, "ms"),
    Workload("age-mor-upsert", partial(small.age, verb="upsert_each", kind="mor"), {}, "ms"),
    Workload("age-append", partial(small.age, verb="append_each", kind="cow"), {}, "ms"),
    *on_s3("s3-load", "load", "cow", "base"),
    *on_s3("s3-cow-upsert", "upsert", "cow", "upsert-1"),
    *on_s3("s3-mor-upsert", "upsert", "mor", "upsert-1"),
    *on_s3("s3-scan", "scan", "cow", "base"),
    Workload("upgrade-cow", partial(small.upgrade, kind="cow", archived=0), {SPARK: 20}),
    Workload("upgrade-mor", partial(small.upgrade, kind="mor", archived=0), {SPARK: 20}),
    Workload("upgrade-1000", partial(small.upgrade, kind="cow", archived=1_000), {SPARK: 20}),
    Workload("upgrade-5000", partial(small.upgrade, kind="cow", archived=5_000), {SPARK: 20}),
]
