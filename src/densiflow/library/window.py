"""One window with no Kafka and no settings, over the same code as the worker's."""

import time
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
from pydantic import ValidationError

from densiflow.config.sources import Treatment
from densiflow.config.units import Span, parse_span
from densiflow.errors import InputError
from densiflow.formats.fields.columns import within
from densiflow.library.options import as_setting
from densiflow.library.readings import epoch_seconds, flatten, one_sensor, without_missing
from densiflow.models.density.distribution import Density
from densiflow.models.encoded import Encoded
from densiflow.models.limits import LONGEST_WINDOW, MAGNITUDE, SHORTEST_WINDOW_S, YEAR_1_S, YEAR_9999_END_S
from densiflow.models.migrations import upgrade_sensors
from densiflow.models.readings import Origin, Readings, Stream
from densiflow.models.records import DensityRecord, RejectedRecord
from densiflow.models.rules import Duplicates, Estimator, Kernel, Profile, Rules, Weight
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.reorder import order_keys, vouched_for
from densiflow.models.stages.sink import Discard, KeepRejections
from densiflow.models.window.digest import Digests

_ORIGIN = Origin("window")
_NO_ROUNDS = 1e300
_State = tuple[Profile, dict[bytes, bytes], int]


class Window:
    """The last `size` readings, or a span of event time such as "1h", in constant memory.

    >>> window = Window(1000)
    >>> window.feed([20.5, 21.0, 21.5])
    []
    >>> window.snapshot().mean, float(window.density().cdf(20))
    (21.0, 0.0)
    """

    def __init__(
        self,
        size: int | str | timedelta | None = None,
        *,
        seconds: float | None = None,
        sub_windows: int = 20,
        estimator: Estimator = "clustered",
        kernel: Kernel = "normal",
        period: float | None = None,
        limits: str | tuple[float | None, float | None] | None = None,
        weight: Weight = "auto",
        counter: bool = False,
        duplicates: Duplicates = "reject",
    ) -> None:
        options = {
            "sub_windows": sub_windows,
            "estimator": estimator,
            "kernel": kernel,
            "limits": as_setting(limits),
        }
        options |= {"weight": weight, "counter": counter, "duplicates": duplicates}
        if period is not None and not 0 < period <= MAGNITUDE:
            raise InputError("period must be above zero.")
        span = _span(size, seconds)
        try:
            profile = Treatment.model_validate({"window": span, "period": period, **options}).profile()
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]}: {fault['msg'].removeprefix('Value error, ')}") from None
        except ValueError as error:
            raise InputError(str(error)) from None
        self.__setstate__((replace(profile, every=_NO_ROUNDS, alerts=False), {}, 0))

    def __getstate__(self) -> _State:
        """A worker's checkpoint, which is small and which later releases read."""
        self._saved |= {key: value for key, value in self._stage.changes() if value is not None}
        return self._profile, dict(self._saved), self._fed

    def __setstate__(self, state: _State) -> None:
        self._profile, self._saved, self._fed = state
        self._streams = [Stream("window", "")]
        self._stage = DensityStage(Rules({"": self._profile}), SensorBudget(1))
        upgrade_sensors(self._saved)
        self._stage.restore(self._saved)

    def feed(self, values: Any, times: Any = None) -> list[RejectedRecord]:
        """Add readings in order, and return those rejected for their times, numbered by `offset`.

        A reading is a number or, if uncertain, a sequence of samples. NaN is a missing one. `times` are
        datetimes or epoch seconds: by default the index of a series, or else now. An infinite value or an
        impossible time raises InputError, and nothing is added.
        """
        values, times = one_sensor(values, times)
        flat, samples = flatten(values)
        count, now = len(flat if samples is None else samples), time.time()
        places, flat, samples = without_missing(flat, samples)
        try:
            stamps = np.full(count, now if times is None else epoch_seconds(times))[places]
        except (TypeError, ValueError):
            raise InputError("times must be datetimes or epoch seconds, one for each reading.") from None
        if not within(flat, -MAGNITUDE, MAGNITUDE):
            raise InputError(f"Values must be finite, and at most {MAGNITUDE:g} in magnitude.")
        if not within(stamps, YEAR_1_S, YEAR_9999_END_S):
            raise InputError("times must be datetimes or epoch seconds within the years 1 to 9999.")
        sink, streams = KeepRejections(), np.zeros(len(places), np.int64)
        readings = Readings(self._streams, streams, stamps, self._fed + places, flat, samples)
        self._fed += count
        if len(readings):
            vouched = vouched_for(readings, order_keys(readings, np.empty(1)))
            self._stage.apply(readings, _ORIGIN, now, sink, vouched=vouched)
        return sink.rejected

    def snapshot(self) -> DensityRecord:
        """The record that a worker would publish for these readings."""
        sink = _LastSnapshot()
        self._stage.publish_all(0.0, sink)
        if sink.record is None:
            raise InputError("The window has no readings yet.")
        return sink.record

    def density(self) -> Density:
        return Density.from_record(self.snapshot())


class _LastSnapshot(Discard):
    record: DensityRecord | None = None

    def snapshots(self, records: Encoded[DensityRecord], digests: Digests) -> None:
        self.record = records[-1]


def _span(size: object, seconds: object) -> Span:
    size = as_setting(size) if isinstance(size, np.timedelta64) else size
    if isinstance(size, str) and seconds is None:
        try:
            span = parse_span(size)
        except ValueError as error:
            raise InputError(f"{error}.") from None
    else:
        if isinstance(size, timedelta) and seconds is None:
            seconds, size = size.total_seconds(), None
        number = seconds if size is None else size
        if (size is not None and seconds is not None) or not isinstance(number, Real):
            raise InputError('A window needs one size: a number of readings, a duration ("1h"), or seconds=.')
        span = Span(float(number), timed=size is None)
    if not SHORTEST_WINDOW_S <= span.size <= LONGEST_WINDOW or not (span.timed or span.size.is_integer()):
        raise InputError("A window is 1 to 10^12 whole readings, or 0.001 to 10^12 seconds.")
    return span
