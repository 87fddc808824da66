"""Tiny inputs that reach all compiled code, so that nothing compiles in the middle of real work."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from densiflow.models.alerts.commands import Accept, Mute, Past
from densiflow.models.compile_cache import note_compiled, was_compiled
from densiflow.models.ragged import get_row, new_ragged, put_row
from densiflow.models.readings import Decoded, Origin, Readings, Stream
from densiflow.models.rules import Profile, Rules
from densiflow.models.similarity.search import all_distances
from densiflow.models.stages import route
from densiflow.models.stages.density import DensityStage, SensorBudget
from densiflow.models.stages.inbox import Inbox
from densiflow.models.stages.peers import PeerStage
from densiflow.models.stages.replay import Pipeline
from densiflow.models.stages.sink import Discard
from densiflow.models.stages.watermarks import progress_of
from densiflow.models.window.digest import DIGEST, LIVE, Digests
from densiflow.models.window.evidence import EVIDENCE
from densiflow.models.window.movement import PUBLISHED
from densiflow.models.window.segments import description
from densiflow.models.window.sensor_arrays import HEAD, profile_records
from densiflow.models.window.snapshots import Windows, make_snapshots
from densiflow.models.window.summaries import SUB_WINDOW

_LINE = np.array([[0.0, 0.0], [1.0, 1.0]])


def warm_up(rules: Rules) -> None:
    """Compile, or load from disk, everything that the stages can reach under these rules."""
    kinds = {(p.shape.estimator, p.shape.period, p.kernel): p for p in rules.profiles.values()}
    for profile in kinds.values():
        small = Profile(replace(profile.shape, size=20.0, timed=True, sub_windows=2), kernel=profile.kernel)
        pipeline = Pipeline(replace(rules, profiles={"": small}, history_s=1.0), lambda record: None, now=0.0)
        # Enough sensors and rounds to reach the search for neighbours, history and the alert rules.
        streams, order = [Stream(name, "") for name in "abc"], np.arange(180)
        pipeline.feed(Decoded(Readings(streams, order % 3, order / 3, order, np.sin(order))))
        pipeline.finish()
    _windows()
    _alerts()
    all_distances([_LINE] * 2, 0.0)
    _routing()
    note_compiled(warm_up)


def is_warm() -> bool:
    """Whether a `warm_up` has run to its end with these sources on this processor."""
    return was_compiled(warm_up)


def _one_reading() -> Readings:
    zeros = np.zeros(1, np.int64)
    return Readings([Stream("", "")], zeros, np.zeros(1), zeros, np.zeros(1))


def _routing() -> None:
    inbox, origin = Inbox({}), Origin("")
    progress_of(_one_reading())
    for _, record in route.Router(1).route(origin, Decoded(_one_reading())):
        inbox.receive(record, 0)
    inbox.receive(route.encode_record(route.Release([route.Due(origin)])), 0)


def _peers(rounds: int, *, alerts: bool) -> PeerStage:
    stage = PeerStage(Rules())
    for number in range(rounds):
        rows, evidence = np.zeros(3, DIGEST), np.zeros(3, EVIDENCE)
        rows["round"], rows["total"], rows["count"], rows["samples"] = number, 9 * number + 9, 9, 9
        rows["effective"], rows["step_inflation"], rows["evidence"] = 9, 1, 1
        rows["status"], rows["closing"], rows["corners"] = LIVE, True, len(_LINE)
        evidence["index"], evidence["next"], evidence["count"] = number, 1, 9
        corners, summaries = np.tile(_LINE, (3, 1)), np.zeros(0, SUB_WINDOW)
        digests = Digests(list("abc"), [""] * 3, [Profile(alerts=alerts)], rows, corners, summaries, evidence)
        stage.apply(digests, 0.0, Discard())
    return stage


def _windows() -> None:
    stage = DensityStage(Rules(), SensorBudget(1))
    stage.apply(_one_reading(), Origin(""), 0.0, Discard(), quiet=True)
    # A duplicate, a jump that is refuted, and a late reading.
    times, zeros = np.array([1.0, 2.0, 1.0, 1e4, 3.0, -1e4]), np.zeros(6, np.int64)
    stage.apply(
        Readings([Stream("", "")], zeros, times, zeros, times), Origin(""), 0.0, Discard(), quiet=True
    )
    stage.tick(0.0, Discard(), lag_s=math.inf)
    stage.changes()


def _snapshots() -> None:
    heads, blocks, profiles = np.zeros(1, HEAD), new_ragged(np.empty(0)), [Profile()]
    put_row(blocks, 0, np.array([description(0, 0, 1, False), 0.0, 0.0]))
    heads["size"] = len(get_row(blocks, 0))
    windows = Windows(heads, blocks, [""], [""], [], profiles, profile_records(profiles))
    make_snapshots(windows, np.zeros(0, PUBLISHED))


def _alerts() -> None:
    stage = PeerStage(Rules())
    stage.restore({key: value for key, value in _peers(3, alerts=True).changes() if value})
    stage.settle("", Discard())
    stage.changes()
    stage.obey(Mute("*", 0.0, 1.0), Discard())
    stage.obey(Accept("*", Past(0.0, 1.0, {"a": 0.0})), Discard())
    stage.obey(Accept("*"), Discard())
    stage.leave("", "a", True, 0.0, Discard())


def _scores() -> None:
    stage = _peers(1, alerts=False)
    stage.settle("", Discard())
    for job in stage.due_rounds(0.0):
        job()


PARTS: list[Callable[[], None]] = [_snapshots, _windows, _scores, _alerts]
"""Most of the compiling, in independent parts. With two cores, every other part goes to one."""
