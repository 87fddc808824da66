"""What a stage makes of its lag: how many seconds ago the input that it has wholly handled was written.

A lag is infinite while it is unknown, as in an outage or a long backlog.
"""

from densiflow.models.jit import jit

CAUGHT_UP_S = 5.0
"""A stage with less lag has caught up."""
STALLED_S = 10.0
"""After a pause this long, of a stage's timer or of the fleet's reading, Kafka may have been down."""
LIVE_S = 60.0
"""An event time that is this near to the wall clock is live."""


@jit
def is_superseded(time: float, now: float, lag_s: float) -> bool:
    """Whether later readings probably wait behind those up to `time`, so that a result would be wasted."""
    return lag_s >= CAUGHT_UP_S and time < now - LIVE_S
