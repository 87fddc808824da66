"""Whatever stands on the commands topic is either refused or harmless."""

import json
import math
from contextlib import suppress

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from densiflow.models.alerts.commands import Accept, Forget, Mute, Past, read_command
from densiflow.models.stages.peers import PeerStage
from testkit.sensors import Collected
from tests.models.alerts.fleets import TIMED, WINDOW, digests_of, healthy


def accept(**past):
    return {"command": "accept", "pattern": "*", "past": {"mean": 1, "stddev": 1} | past}


@pytest.mark.parametrize(
    "command", [Mute("a*", 1.7e9, 1.8e9), Accept("a"), Accept("a", Past(-1e30, 0, {"b": 2})), Forget("[ü")]
)
def test_what_the_command_line_sends_is_read(command):
    assert read_command(msgspec.json.encode(command)) == command


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b"", "truncated"),
        (b'{"command":"forget","pattern":"\xff"}', "(?i)utf-8"),
        (b'{"command":"forget","pattern":"\\ud800 and more"}', "surrogate"),
        (b'{"command":"forget","pattern":"x","y":' + b"[" * 50_000 + b"]" * 50_000 + b"}", "nested"),
        (b'{"command":"mute","pattern":"x","start":0,"until":1e999}', "out of range"),
        ({"command": "mute", "pattern": "x", "start": 1.7e12, "until": 1.8e12}, "seconds since 1970"),
        ({"command": "mute", "pattern": "x", "start": -1e300, "until": 0}, "seconds since 1970"),
        ({"command": "forget", "pattern": "*a" * 1000}, "characters"),
        (accept(mean=float("nan")), "malformed"),
        (accept(stddev=1e200), "standard deviation"),
        (accept(stddev=-1), "standard deviation"),
        (accept(peers={"b": 1e300}), "a mean"),
        (accept(peers=dict.fromkeys(map(str, range(100)), 1)), "peers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_junk_is_refused_with_its_cause(record, cause):
    with pytest.raises(ValueError, match=cause):
        read_command(record if isinstance(record, bytes) else json.dumps(record).encode())


@pytest.fixture(scope="module")
def digests():
    values = healthy(3, 6)
    values[0, 3 * WINDOW :] += 6
    return digests_of(values)


NUMBERS = st.sampled_from([0, 5e-324, 1e30, -1e30, 1.6e9, 253_402_300_799]) | st.floats()
PATTERNS = st.sampled_from(["*", "s0", "*?" * 512]) | st.text("s0*?[]\\!-^\0\n")
PASTS = st.builds(Past, NUMBERS, NUMBERS, st.dictionaries(st.sampled_from(["s0", "s1", "x"]), NUMBERS))


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(st.builds(Mute, PATTERNS, NUMBERS, NUMBERS) | st.builds(Accept, PATTERNS, st.none() | PASTS))
@example(Accept("*", Past(1e30, 1e30, {"s1": -1e30})))
@example(Accept("*", Past(-1e30, 0, {"s1": 1e30})))
@example(Mute("*", 0, 253_402_300_799))
def test_a_command_that_is_read_can_be_obeyed_and_stored(digests, command):
    commands, stage, sink = [], PeerStage(TIMED), Collected()
    with suppress(ValueError):
        commands.append(read_command(msgspec.json.encode(command)))
    for number, digest in enumerate(digests):
        if commands and number == len(digests) * 3 // 4:
            stage.obey(commands[0], sink)
        stage.apply(digest, digest.time, sink)
        stage.tick(digest.time, sink, watermark=math.inf)
    (successor := PeerStage(TIMED)).restore(dict(stage.changes()))
    assert list(successor.firing()) == list(stage.firing())
