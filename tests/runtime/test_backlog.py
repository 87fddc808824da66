"""How far behind a worker takes itself to be, which says up to when it measures silence."""

import asyncio
import math
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from faust.types import TP

from densiflow.kafka.offsets import Position
from densiflow.kafka.topics import Topics
from densiflow.runtime.backlog import Backlog
from densiflow.runtime.client.cursor import Cursor
from densiflow.runtime.state.checkpoints import LoadedPartition

SOURCE, LOG = TP("in", 0), TP("app-readings", 0)


def lags(read_by):
    """At each measurement, of a fleet that is sent a record a second and has read `read_by(now)`."""
    now, cursor, found = 100, Cursor(LOG), []
    catalogue = Mock(ends=AsyncMock(side_effect=lambda wanted, stable: dict.fromkeys(wanted, now)))
    group = Mock(
        committed=AsyncMock(side_effect=lambda wanted: dict.fromkeys(wanted, Position(read_by(now))))
    )
    connection = Mock(clock=SimpleNamespace(monotonic=lambda: now), settings=Mock(stall_timeout=60))
    backlog = Backlog(connection, catalogue, group, Mock())
    for now in range(100, 300, 2):
        cursor.position = read_by(now)
        asyncio.run(backlog.measure([SOURCE], [LOG], {LOG: cursor}))
        found.append(backlog.lag_s(cursor))
    return found


@pytest.mark.parametrize("behind_s", [0, 2, 8, 90])
def test_a_fleet_that_keeps_pace_knows_its_lag(behind_s):
    found = lags(lambda now: now - behind_s)
    assert found == [math.inf] * (behind_s // 2) + [behind_s] * (100 - behind_s // 2)


def test_the_lag_of_a_fleet_that_stands_still_is_unknown_until_it_moves():
    found = lags(lambda now: now if now >= 200 else min(now, 110))
    assert found[5:11] == [0, 2, 4, 6, 8, math.inf]
    assert found[49:51] == [math.inf, 0]


def test_a_timer_that_could_not_run_is_told_that_the_lag_is_unknown():
    contents = Mock(formats_without_replay=(), tick=Mock(return_value=None))
    loaded = LoadedPartition("density", 0, "id", {}, lambda *_: contents, Topics("app", 1))
    for now in (100, 101, 301, 302):
        loaded.tick(now, 2.0)
    assert [call.args[1] for call in contents.tick.call_args_list] == [2.0, 2.0, math.inf, 2.0]


@pytest.mark.parametrize("queued", [True, False])
def test_a_partition_that_waits_its_turn_in_a_busy_reader_has_not_stalled(queued):
    catalogue = Mock(ends=AsyncMock(side_effect=lambda wanted, stable: dict.fromkeys(wanted, 100)))
    connection = Mock(clock=SimpleNamespace(monotonic=lambda: 0), settings=Mock(stall_timeout=60))
    backlog = Backlog(connection, catalogue, Mock(committed=AsyncMock(return_value={})), Mock())
    asyncio.run(backlog.measure([SOURCE], [LOG], {LOG: Cursor(LOG, queued=queued)}))
    assert connection.health.expect.called != queued
