"""A worker's memory: its budget, and allocators that fit its traffic."""

import ctypes
import gc
import logging
import math
import platform
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from densiflow.models.rules import Profile, Rules

log = logging.getLogger(__name__)

_BASE_BYTES = 900 << 20
"""The program, and its buffers for fetching, unpacking and output at their fullest."""
_SENSOR_BYTES, _SUB_WINDOW_BYTES = 16_000, 1_200
"""The most that a sensor takes, in its window, in its group, in a checkpoint and in remembered names."""
_FEWEST = 1000
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def within_budget(rules: Rules, budget: int | None) -> Rules:
    """The rules with no more sensors than fit, at their largest, in that many bytes or the container's."""
    if not (budget := budget or _container_limit()):
        return rules
    largest = _SENSOR_BYTES + _SUB_WINDOW_BYTES * max(map(_segments, rules.profiles.values()))
    sensors = max((budget - _BASE_BYTES) // largest, _FEWEST)
    if sensors < rules.max_sensors:
        log.info("%d MiB of memory allow for %d sensors", budget >> 20, sensors)
    return replace(rules, max_sensors=min(rules.max_sensors, sensors), fitting_sensors=sensors)


def _segments(profile: Profile) -> int:
    """A window that is weighed by time has each sub-window twice."""
    return profile.shape.sub_windows * (2 if profile.counter or profile.weight == "time" else 1)


def sensors_allowed(rules: Rules, owned: int, partitions: int) -> int:
    """For a worker that owns so many state partitions. It leaves room for its share of a lost worker's."""
    if not 0 < owned < partitions:
        return rules.max_sensors
    others = partitions // (owned + 1)  # The fewest that there can be, in an even assignment.
    return min(rules.max_sensors, rules.fitting_sensors * owned // math.ceil(partitions / others))


def _container_limit() -> int | None:
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            return int(Path(path).read_text())
    return None


def release_freed_memory() -> None:
    """glibc keeps what a backlog or a checkpoint has freed, unless it lies at the very end of the heap."""
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def tune_allocators() -> None:
    """Call before threads start."""
    # A batch is tens of thousands of short-lived objects, which would set off the collector all the time.
    gc.set_threshold(100_000)
    if _IS_GLIBC:
        # By default each Kafka client's threads get a heap of their own, which keeps its own high-water mark.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 20 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
