"""Turns measurements into ratios: a line for each as it comes, then one table and one chart."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benches.bench import Sample
from benches.engines import DELTA, LAKEWRIGHT, LANCE, SPARK
from benches.workloads import (
    FLAT_GROWTH_TARGET,
    FOLLOW_THE_CHANGE,
    GROWTH_TARGET,
    MEMORY_TARGET_MIB,
    RATE,
    WORKLOADS,
    Workload,
)

PEERS = {DELTA: "o", LANCE: "s", SPARK: "^"}


@dataclass
class Row:
    """One workload on one shape, with each engine's sample."""

    workload: Workload
    shape: str
    scale: float
    samples: dict[str, Sample]

    @property
    def title(self) -> str:
        shape = f" {self.shape}" if self.workload.large else ""
        return self.workload.name + shape + (f" x{self.scale:g}" if self.scale != 1 else "")

    def ratio(self, peer: str) -> float:
        """How many times better we are."""
        ours, theirs = self.samples[LAKEWRIGHT].value, self.samples[peer].value
        return ours / theirs if self.workload.unit == RATE else theirs / ours

    def in_full(self) -> str:
        lines: list[str] = []
        for name, sample in self.samples.items():
            ratio = "" if name == LAKEWRIGHT else f"we are {self.ratio(name):.2f}x"
            # Spark's memory is in its JVM, which the worker does not see.
            memory = f"{sample.peak_kib // 1024} MiB" if sample.peak_kib and name != SPARK else ""
            measured = f"{name:<10} {sample.value:>8.4g} {self.workload.unit:<9} {memory:>9}"
            lines.append(f"{'' if lines else self.title:<30}{measured}  {ratio} {sample.note}")
        return "\n".join(lines)

    def cells(self, unscaled: Row | None) -> list[str]:
        """`unscaled` is the same workload and shape at scale 1."""
        ours = self.samples[LAKEWRIGHT]
        value = f"{ours.value:.3g} {self.workload.unit}"
        if ours.growth:
            value += f", {marked(f'{ours.growth:.2f}x', ours.growth <= GROWTH_TARGET)} its baseline"
        if unscaled and self.scale > 1:
            growth = ours.value / unscaled.samples[LAKEWRIGHT].value
            allowed = FLAT_GROWTH_TARGET if self.workload.name in FOLLOW_THE_CHANGE else self.scale
            value += f", {marked(f'{growth:.1f}x', growth <= allowed)} scale 1"
        mib = ours.peak_kib and ours.peak_kib // 1024
        memory = marked(str(mib), mib <= MEMORY_TARGET_MIB) if mib else ""
        return [self.title, value, memory, *map(self._against, PEERS)]

    def _against(self, peer: str) -> str:
        if peer not in self.samples:
            return ""
        ratio, target = self.ratio(peer), self.workload.peers.get(peer)
        text = f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.2f}x"
        return marked(text, ratio >= (target or 1)) + (f" ({target:g})" if target else "")


def marked(text: str, is_met: bool) -> str:
    return text if is_met else f"**{text}**"


def verdict(is_met: bool, target: str) -> str:
    return f"which {'meets' if is_met else 'misses'} the target of {target}"


class Results:
    """With a file, rows outlast the run, and a row that is measured again replaces the old one."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._rows: dict[str, Row] = {}
        workloads = {workload.name: workload for workload in WORKLOADS}
        for name, shape, scale, samples in json.loads(file.read_text()) if file and file.exists() else []:
            row = Row(workloads[name], shape, scale, {engine: Sample(**it) for engine, it in samples.items()})
            self._rows[row.title] = row

    def add(self, row: Row) -> None:
        self._rows[row.title] = row
        if self._file:
            stored = [[it.workload.name, it.shape, it.scale, it.samples] for it in self._rows.values()]
            self._file.write_text(json.dumps(stored, default=asdict))

    def table(self) -> str:
        """Markdown. A target stands in brackets, and a miss or a loss is bold."""
        head = ["Workload", LAKEWRIGHT, "MiB", *PEERS]
        cells = (row.cells(self._rows.get(replace(row, scale=1).title)) for row in self._in_order())
        lines = [head, ["---"] * len(head), *cells]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)

    def draw(self, file: Path) -> None:
        """A line for each workload, with a mark for each peer and shape."""
        import matplotlib
        from matplotlib.figure import Figure

        rows = [row for row in self._in_order() if len(row.samples) > 1]
        names = list(dict.fromkeys(row.workload.name for row in rows))
        figure = Figure(figsize=(8, 1.2 + 0.24 * len(names)), layout="constrained")
        axes = figure.subplots()
        for peer, marker in PEERS.items():
            met = [row for row in rows if peer in row.samples]
            places = [names.index(row.workload.name) for row in met]
            axes.scatter([row.ratio(peer) for row in met], places, label=peer, marker=marker, alpha=0.7)
        axes.axvline(1, color="black", linewidth=1)
        axes.set(xscale="log", xlabel="How many times better Lakewright is", ylim=(len(names), -1))
        axes.set_yticks(range(len(names)), names)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.grid(alpha=0.3)
        figure.legend(loc="outside upper center", ncols=len(PEERS), frameon=False)
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(file)

    def _in_order(self) -> list[Row]:
        return sorted(self._rows.values(), key=lambda row: WORKLOADS.index(row.workload))
