"""When a worker takes itself to have caught up, which is when it measures silence."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from faust.types import TP

from densiflow.kafka.offsets import Position
from densiflow.runtime.backlog import Backlog
from densiflow.runtime.client.cursor import Cursor

SOURCE, LOG = TP("in", 0), TP("app-readings", 0)


def caught_up_at_each_measurement(behind_s):
    """Of a fleet that reads a record a second, so many seconds after it was written."""
    now, cursor, found = 100, Cursor(LOG), []
    catalogue = Mock(ends=AsyncMock(side_effect=lambda wanted, stable: dict.fromkeys(wanted, now)))
    group = Mock(
        committed=AsyncMock(side_effect=lambda wanted: dict.fromkeys(wanted, Position(now - behind_s)))
    )
    connection = Mock(clock=SimpleNamespace(monotonic=lambda: now), settings=Mock(stall_timeout=60))
    backlog = Backlog(connection, catalogue, group, Mock())
    for now in range(100, 130, 2):
        cursor.position = now - behind_s
        asyncio.run(backlog.measure([SOURCE], [LOG], {LOG: cursor}))
        found.append(backlog.caught_up(cursor))
    return found


def test_records_that_are_on_their_way_do_not_stop_the_clock_of_silence():
    assert all(caught_up_at_each_measurement(behind_s=1)[1:])


def test_a_backlog_does():
    assert not any(caught_up_at_each_measurement(behind_s=8))
