"""What the core needs to know of the settings."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Estimator = Literal["clustered", "single"]
Kernel = Literal["normal", "uniform"]
Weight = Literal["readings", "auto", "time"]
Duplicates = Literal["reject", "keep"]
Keep = Literal["windows", "rounds", "last"]
"""Which densities and neighbours a replay makes, besides the last ones."""

BETWEEN_TABLES = ", "
"""A profile's name lists the tables of settings that set it."""
SENSORS_TABLE = "sensors "
"""How the name of a `[sensors]` table begins. All the streams of one sensor get the same such table."""


@dataclass(frozen=True)
class Shape:
    """How a window is cut and summarised. Stored state can only be read under the shape that wrote it."""

    size: float = 3600.0
    """Seconds of event time if `timed`, else readings."""
    timed: bool = True
    sub_windows: int = 20
    estimator: Estimator = "clustered"
    period: float | None = None
    """For angles: values are taken modulo this."""

    @property
    def step(self) -> float:
        """One sub-window, in the window's unit."""
        return self.size / self.sub_windows


@dataclass(frozen=True)
class Profile:
    """Everything that can differ between sources, groups or sensors."""

    shape: Shape = Shape()
    every: float | None = None
    kernel: Kernel = "normal"
    silence_s: float | None = None
    """How long silence is normal; None learns it from the sensor."""
    tolerance: float | None = None
    """A change smaller than this, in the sensor's unit, raises no alert and leaves two sensors similar."""
    epsilon: float | None = None
    delta: float | None = None
    """The paper's bounds on the relative and the absolute error of a similar pair."""
    alerts: bool = True
    sensitivity: float = 1.0
    """Divides how far the limits of `peer`, `drift` and `spike` lie beyond all that has been seen."""
    relearn_s: float = 7 * 86_400.0
    """How long a `drift` lasts before it is taken as the new normal. It may be infinite."""
    limits: tuple[float, float] | None = None
    """The lowest and highest value that is acceptable. An open end is infinite."""
    limit_share: float = 0.05
    """How much of a window may be past `limits`."""
    weight: Weight = "auto"
    """Whether a value counts once, or for as long as it held. Only a timed, clustered window heeds it."""
    counter: bool = False
    """Whether readings are a running total, whose rate is what counts."""
    duplicates: Duplicates = "reject"

    @property
    def cadence(self) -> float:
        """Distance between rounds, in the window's unit."""
        return self.every or self.shape.step


@dataclass(frozen=True)
class Rules:
    """The core's whole configuration. The profile named "" is the default."""

    profiles: Mapping[str, Profile] = field(default_factory=lambda: {"": Profile()})
    neighbours: int | None = 10
    """None lists every peer. With 0, no sensor or group is scored."""
    history_s: float | None = None
    """How long the densities of whole windows are kept. None makes none."""
    refresh_s: float | None = None
    """None publishes at the cadence only."""
    refresh_budget: float | None = None
    """Refreshes a second. If set, a fleet too large for that is refreshed less often than `refresh_s`, and a
    window that has moved is published at once."""
    retention_s: float | None = None
    """None never forgets a sensor."""
    carry_over: bool = False
    """Whether a stored window of another shape starts afresh, with its total, at its next reading."""
    max_sensors: int = 1_000_000
    fitting_sensors: int = sys.maxsize
    """How many a worker's memory allows for."""
    max_group: int = 1_000_000

    @property
    def has_alerts(self) -> bool:
        return any(profile.alerts for profile in self.profiles.values())

    @property
    def densities_alone(self) -> bool:
        """Whether the peer stage has nothing to do: no neighbours are listed, and no profile has alerts."""
        return self.neighbours == 0 and not self.has_alerts

    @property
    def max_members(self) -> int:
        """Of all the groups of a worker."""
        return 2 * self.fitting_sensors

    def refresh_interval_s(self, sensors: int) -> float | None:
        """For a worker that has this many."""
        if self.refresh_s is None or self.refresh_budget is None:
            return self.refresh_s
        return max(self.refresh_s, sensors / self.refresh_budget)

    def profile(self, name: str) -> Profile:
        """The profile of that name, or the default if the settings no longer have it."""
        return self.profiles.get(name) or self.profiles[""]

    def supersedes(self, new: str, old: str) -> bool:
        """Whether a profile has a further table or another `[sensors]` table, and so is the one to keep."""
        tables, before = self._tables(new), self._tables(old)
        return before < tables or any(table.startswith(SENSORS_TABLE) for table in before ^ tables)

    def _tables(self, name: str) -> set[str]:
        return set(name.split(BETWEEN_TABLES)) if name and name in self.profiles else set()
