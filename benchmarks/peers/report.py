"""Medians as a Markdown table, their ratios, and a chart."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.peers.harness import Result
from benchmarks.peers.job import Job
from benchmarks.peers.launch import PEERS

SCENARIOS = {
    "drain": "Draining a backlog",
    "steady": "At a steady rate",
    "workers": "Draining, two workers",
    "fleet": "Draining, large fleet",
    "fleet-base": "Draining, at the large fleet's readings a sensor",
}

_DRAINING = ("drain", "densiflow")
_RATIOS = [
    ("densiflow / bare loop", _DRAINING, ("drain", "bare")),
    ("densiflow / idiomatic Faust", _DRAINING, ("drain", "faust")),
    ("densiflow / Quix Streams", _DRAINING, ("drain", "quix")),
    ("densiflow / Kafka Streams", _DRAINING, ("drain", "streams")),
    ("densiflow / Flink", _DRAINING, ("drain", "flink")),
    ("densities alone / Kafka Streams", ("drain", "alone"), ("drain", "streams")),
    ("densities alone / Flink", ("drain", "alone"), ("drain", "flink")),
    ("densiflow / Kafka Streams, at a steady rate", ("steady", "densiflow"), ("steady", "streams")),
    ("large fleet / small fleet", ("fleet", "densiflow"), ("fleet-base", "densiflow")),
    ("two workers / one", ("workers", "densiflow"), _DRAINING),
]


@dataclass(frozen=True)
class Series:
    job: Job
    runs: list[Result]

    @property
    def median(self) -> Result:
        return Result(*np.median([astuple(run) for run in self.runs], axis=0))


Results = Mapping[tuple[str, str], Series]
"""By scenario and peer."""


def markdown(results: Results) -> str:
    return "\n".join([*_figures(results), "", *_ratios(results), ""])


def _figures(results: Results) -> Iterator[str]:
    yield (
        "| Scenario | Peer | Sensors | Readings | Runs | CPU µs a reading (range) | Readings a second "
        "| Peak MB | Bytes written a reading | Readings a snapshot | Delay s, median | Delay s, 99% |"
    )
    yield "|---|---|" + "--:|" * 10
    for (scenario, peer), series in results.items():
        median, cpu_us = series.median, [run.cpu_us for run in series.runs]
        spread = f" ({_number(min(cpu_us))}–{_number(max(cpu_us))})" if len(cpu_us) > 1 else ""
        cells = [SCENARIOS[scenario], PEERS[peer].title, f"{series.job.sensors:,}", f"{median.readings:,.0f}"]
        cells += [str(len(cpu_us)), _number(median.cpu_us) + spread, *map(_number, astuple(median)[2:])]
        yield f"| {' | '.join(cells)} |"


def _ratios(results: Results) -> Iterator[str]:
    yield "| CPU a reading | Measured |"
    yield "|---|--:|"
    for name, ours, theirs in _RATIOS:
        if ours in results and theirs in results:
            ratio = results[ours].median.cpu_us / results[theirs].median.cpu_us
            yield f"| {name} | {_ratio(ratio)} |"


def _number(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(value: float) -> str:
    return f"1/{1 / value:.3g}" if value < 0.5 else f"{value:.3g}"


def chart(results: Results, path: Path) -> None:
    """CPU a reading, with a panel for each scenario that compares peers."""
    scenarios = [name for name in ("drain", "steady", "fleet") if any(name == key[0] for key in results)]
    figure = Figure(figsize=(8, 2.1 * len(scenarios) + 0.4), layout="constrained")
    panels = figure.subplots(len(scenarios), sharex=True, squeeze=False)[:, 0]
    for panel, scenario in zip(panels, scenarios, strict=True):
        shown = {peer: series for (name, peer), series in results.items() if name == scenario}
        for row, (peer, series) in enumerate(shown.items()):
            cpu_us = series.median.cpu_us
            colour = "#1f6feb" if peer in ("densiflow", "alone") else "#6e7781"
            panel.plot(cpu_us, row, "o", markersize=9, color=colour)
            panel.annotate(_number(cpu_us), (cpu_us, row), (9, 0), textcoords="offset points", va="center")
        panel.set_title(f"{SCENARIOS[scenario]}, {series.job.sensors:,} sensors", loc="left")
        panel.set_yticks(range(len(shown)), [PEERS[peer].title for peer in shown])
        panel.set(xscale="log", xmargin=0.12, ylim=(len(shown) - 0.5, -0.5))
        panel.grid(color="#eaeef2")
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xlabel("CPU µs a reading, whole process (log scale; less is better)")
    figure.savefig(path)
