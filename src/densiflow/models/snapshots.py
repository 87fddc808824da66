"""A window as it stands: exact statistics, its density, and the record and digest that carry them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.clustered import clustered_density
from densiflow.models.density import Density, quantiles
from densiflow.models.digest import Digest, make_digest
from densiflow.models.jit import kernel
from densiflow.models.positions import FIRST_QUANTILE, history_quantiles, summarise, summarise_single
from densiflow.models.records import DensityRecord, Status, utc
from densiflow.models.rules import Kernel
from densiflow.models.single import single_density
from densiflow.models.tables import Table
from densiflow.models.timing import Sensor, conclude, origin_id
from densiflow.models.windows import add, flush

_LABELS = ("0.01", "0.05", "0.25", "0.5", "0.75", "0.95", "0.99")
_LEVELS = np.array([float(label) for label in _LABELS])
_LEAST_SAMPLES = 8
"""A timed window with fewer values is `warming`, however long it has run."""


class Statistics(NamedTuple):
    readings: int
    samples: int
    mean: float
    stddev: float
    low: float
    high: float
    roughness: float


@kernel
def _pool(
    slots: Records, newest: int, period: float, indexes: Ints, used: Ints
) -> tuple[int, int, float, float, float, float, float]:
    """Statistics of the live sub-windows together. Also fills in each slot's index and clusters in use."""
    ring = len(indexes)
    origin = slots[newest % ring]["mean"]
    count = shift = squares = steps = cosines = sines = 0.0
    samples, low, high = 0, math.inf, -math.inf
    for place in range(ring):
        slot = slots[place]
        indexes[place], used[place] = newest - (newest - place) % ring, slot["used"]
        if slot["samples"]:
            samples += slot["samples"]
            count += slot["count"]
            steps += slot["steps"]
            shift += slot["count"] * (slot["mean"] - origin)
            cosines += slot["mean"]
            sines += slot["squares"]
            low, high = min(low, slot["low"]), max(high, slot["high"])
    shift /= count
    for place in range(ring):
        distance = slots[place]["mean"] - origin - shift
        squares += slots[place]["squares"] + slots[place]["count"] * distance * distance
    mean, stddev = min(max(origin + shift, low), high), math.sqrt(squares / count)
    if low == high:
        mean, stddev = low, 0.0
    elif period:
        radian = period / (2 * math.pi)
        length = min(max(math.hypot(cosines, sines) / count, 1e-16), 1.0)
        mean = math.atan2(sines, cosines) * radian % period
        mean, stddev = mean if mean < period else 0.0, math.sqrt(2 * math.log(1 / length)) * radian
    return math.floor(count + 0.5), samples, mean, stddev, low, high, steps / count


def rehearsal(sensor: Sensor, scratch: Table, *, with_held: bool) -> Sensor:
    """The sensor with its buffer compressed and, if asked, its held readings counted: a copy if need be."""
    held = sensor.held if with_held else []
    if not held and not sensor.head["filled"] and not sensor.head["steps"]:
        return sensor
    scratch.copy_from(sensor.table, sensor.row)
    copy = replace(sensor, table=scratch, row=0, held=held)
    for reading, refusal in conclude(copy):
        if not refusal:
            add(scratch.rows, 0, reading.time, np.array(reading.samples), origin_id(reading.origin), 0.0)
    flush(scratch.rows, 0)
    copy.head["stale"] = sensor.head["stale"]
    return copy


class Snapshot:
    """Reads a sensor that has readings and an empty buffer. It is void once that sensor's row changes."""

    def __init__(self, sensor: Sensor, kernel: Kernel) -> None:
        self._sensor, self._head = sensor, sensor.head
        rows, row = sensor.table.rows, sensor.row
        self._indexes, self._used = np.empty(rows.ring, np.int64), np.empty(rows.ring, np.int64)
        self.statistics = stats = Statistics(
            *_pool(rows.slots[row], int(self._head["open"]), rows.period, self._indexes, self._used)
        )
        if sensor.table.shape.estimator == "single":
            self.density = single_density(rows.singles[row, :-1], kernel)
        else:
            clusters = rows.quadruples[row, :-1]
            self.density = clustered_density(clusters, self._used, stats.low, stats.high, stats.samples)
        self._total, self._time = sensor.earlier + int(self._head["total"]), sensor.newest
        self._status = self._judge_status()

    def record(self) -> DensityRecord:
        sensor, stats, density = self._sensor, self.statistics, self.density
        period = sensor.table.shape.period
        levels = _circular_quantiles(density, stats.mean, period) if period else _quantiles(density, _LEVELS)
        return DensityRecord(
            sensor=sensor.name,
            group=sensor.group,
            time=utc(self._time),
            status=self._status,
            total=self._total,
            count=stats.readings,
            mean=stats.mean,
            stddev=stats.stddev,
            min=stats.low,
            max=stats.high,
            quantiles=dict(zip(_LABELS, levels.tolist(), strict=True)),
            edges=density.edges.tolist(),
            mass=density.mass.tolist(),
            atoms=list(zip(density.atom_values.tolist(), density.atom_masses.tolist(), strict=True)),
            period=period,
        )

    def digest(self, *, closing: bool) -> Digest:
        sensor, head, stats = self._sensor, self._head, self.statistics
        shape = sensor.table.shape
        position = self._time if shape.timed else float(head["total"])
        reached = math.floor(position * float(head["rounds"]) / float(head["per"]))
        summaries, history = self._summaries()
        return make_digest(
            density=self.density,
            summaries=summaries,
            history=history,
            sensor=sensor.name,
            group=sensor.group,
            profile=sensor.profile,
            round=reached + (closing and shape.timed),
            closing=closing,
            time=self._time,
            status=self._status,
            total=self._total,
            count=stats.readings,
            samples=stats.samples,
            mean=stats.mean,
            stddev=stats.stddev,
            minimum=stats.low,
            maximum=stats.high,
            period=shape.period,
            last=float(head["last"]),
            run=int(head["run"]),
            roughness=stats.roughness,
            silence_s=float(head["patience_s"]),
        )

    def _summaries(self) -> tuple[Floats, Floats | None]:
        """Of each sub-window, and the quantiles of history."""
        table, row = self._sensor.table, self._sensor.row
        if table.shape.estimator == "single":
            summaries = summarise_single(np.append(self._indexes, 0), table.rows.singles[row])
            return summaries[:-1], summaries[-1, FIRST_QUANTILE:] if table.rows.singles[row, -1, 0] else None
        clusters, remembered = table.rows.quadruples[row], int(table.rows.slots[row, -1]["used"])
        history = history_quantiles(clusters[-1, :remembered], table.shape.period)
        return summarise(self._indexes, clusters[:-1], self._used), history

    def _judge_status(self) -> Status:
        head, rows, stats = self._head, self._sensor.table.rows, self.statistics
        if head["stale"]:
            return "stale"
        if not rows.timed:
            return "live" if head["total"] >= rows.size else "warming"
        spans = head["open"] - head["began"] >= rows.ring - 1
        # Bursts more than a window apart never span one: such a window is full at its usual count.
        refilled = 0 < 0.8 * head["before_gap"] <= stats.readings
        return "live" if stats.samples >= _LEAST_SAMPLES and (spans or refilled) else "warming"


def _quantiles(density: Density, levels: Floats) -> Floats:
    return quantiles(density.edges, density.mass, density.atom_values, density.atom_masses, levels)


def _circular_quantiles(density: Density, mean: float, period: float) -> Floats:
    """Quantiles of the circle cut opposite its mean, wrapped into [0, period)."""
    levels = (_LEVELS + float(density.cdf((mean + period / 2) % period))) % 1
    levels[levels == 0] = 1
    order = np.argsort(levels)
    found = np.empty(len(levels))
    found[order] = _quantiles(density, levels[order])
    return found % period
