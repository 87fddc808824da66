"""When a sensor that `when` leaves out is no longer waited for. Its group learns that from one snapshot."""

from densiflow.models.jit import jit
from densiflow.models.window.sensor_arrays import Head, ProfileRow

_LEAST_S = 60.0
"""A count window has no sub-window of time to go by."""


@jit
def is_long_idle(news_s: float, newest_s: float, sub_window_s: float) -> bool:
    return bool(news_s != 0 and news_s - newest_s > max(sub_window_s, _LEAST_S))


@jit
def turns_long_idle(head: Head, profile: ProfileRow, time: float) -> bool:
    """Whether news of this time is the first to find the sensor so."""
    sub_window_s = profile.size / profile.ring if profile.timed else 0.0
    was = is_long_idle(head.news_s, head.newest, sub_window_s)
    return is_long_idle(time, head.newest, sub_window_s) and not was
