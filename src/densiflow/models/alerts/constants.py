"""Every constant that decides whether an alert fires. `python -m benchmarks.alerts_fit` fits them."""

from typing import NamedTuple

HOUR_S, DAY_S, WEEK_S = 3600.0, 86_400.0, 604_800.0


class Constants(NamedTuple):
    """All are floats, so that compiled code takes any values without being compiled again."""

    rarity: float = 3.9
    """Natural logarithm. How much rarer than the rarest of its past a value must be, at a window of a day."""
    peer_rarity: float = 4.5
    """Natural logarithm. The same for the series that hold a sensor against its peers."""
    chances: float = 0.58
    """Exponent. Both rarities grow with the number of sub-windows in a day, to this power."""
    heaviest_tail: float = 0.26
    """Tail index. The most that the records may show; 0 is an exponential tail."""
    margin: float = 0.31
    """Share of the span of a series' records. The least lead of its limit over its highest record."""
    least_change: float = 0.095
    """Share of the range of the readings. The least lead of a limit on the sensor's own past."""
    least_gap: float = 4.6
    """Usual gaps. The least lead of a limit on a run of gaps to the peers."""
    least_single_gap: float = 10.0
    """Usual gaps. The least lead of the limit on the gap of one sub-window."""
    least_sum: float = 2.7
    """Days of a usual daily residual. The least lead of a limit on a sum."""
    allowance: float = 1.0
    """Usual daily residuals. Only what exceeds this is summed."""
    run: float = 3.0
    """Sub-windows. So many make a block, a run, a lasting departure and a recovery."""
    first_blocks: float = 4.0
    """Blocks. A series is judged once it has learnt so many."""
    review: float = 21.0
    """Days. After so many, a spike that a new sensor learnt unjudged is dropped, unless it has recurred."""
    memory: float = 60.0
    """Days. The time constant of a sensor's means, and of its fit to its peers."""
    forgetting: float = 950.0
    """Days. The time constant with which records shrink."""
    gross: float = 1.3
    """Score. A value this far past its limit is not learnt."""
    clearly: float = 2.0
    """Times. A figure clearly exceeds another, as a new pace does the old, if it is this much larger."""
    habit: float = 0.2
    """Share of the memory. A sensor that has spent this much of it in `drift` learns its gross values."""
    repeats: float = 5.0
    """Alerts a week. A sensor with more than this learns its gross values, or its peers afresh."""
    wild: float = 20.0
    """Times. A value this many times a sensor's spread is wild, and a new sensor then starts again."""
    step_hold: float = 20.0
    """Sub-windows. After so many, a step within the usual range is accepted, and a fault is long."""
    wait: float = 900.0
    """Seconds. An alert waits up to this long to tell a spike, a lasting change and a group's move apart."""
    critical: float = 4.0
    """Score. From here on an alert is critical."""
    explained: float = 0.78
    """Share. The peers explain a departure from the past if they leave less than this of it."""
    agreement: float = 3.0
    """Usual gaps. Within this of its peers, a follower's change is the group's. A sum takes no larger gap."""
    follows: float = 0.45
    """Share of a sensor's standard deviation. It follows its peers if its usual gap is under this."""
    ridge: float = 4.0
    """Times. The consensus must vary this much more than the gap for the learnt gain to count half."""
    doubt: float = 0.23
    """Share. How wrong a fit may be where the consensus has left its familiar range."""
    resolution: float = 0.003
    """Share of the range of the readings. No gap counts as smaller, and a sensor this near an end rests."""
    stuck_run: float = 24.0
    """Readings. The shortest run of equal readings that can be `stuck`."""
    stuck_margin: float = 5.0
    """Times. A run is `stuck` when it is this much longer than the sensor's longest usual one."""
    stuck_memory: float = 10.0
    """Runs. Over about so many, a sensor is seen to repeat its values often or seldom."""
    left_out: float = 0.0
    """A bit for each series that is not judged, by which the benchmark measures what each is worth."""


FITTED = Constants()
