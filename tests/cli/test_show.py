"""History on real Kafka, through `show` and `compare`."""

import json
import math
import time

import msgspec
import numpy as np
import pytest
from confluent_kafka import Producer
from typer.testing import CliRunner

from densiflow import Density
from densiflow.cli.main import app as densiflow
from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.lookup import read_history, read_present
from densiflow.kafka.setup import ensure_topics
from densiflow.models.records import HistoryRecord, utc
from testkit.topics import admin_client

HOUR, DAY, START = 3600, 86_400, 1_767_225_600
HOURS = 200


def window(sensor, hour, start=START, **fields):
    """Ten readings spread evenly from the hour's number to the next."""
    begins = start + hour * HOUR
    usual = {
        "sensor": sensor, "group": "g", "time": utc(begins + HOUR - 60), "status": "live",
        "total": 10 * hour + 10,
        "count": 10, "mean": hour + 0.5, "stddev": 12**-0.5, "min": hour, "max": hour + 1, "atoms": [],
        "quantiles": {"0.5": hour + 0.5}, "edges": [hour, hour + 1], "mass": [1],
        "beyond": {"high": hour % 2},
        "window_start": utc(begins), "window_end": utc(begins + HOUR),
    }  # fmt: skip
    return HistoryRecord(**usual | fields)


def write(settings, output, records, *, stamped=False):
    config = {"bootstrap.servers": settings.broker, "partitioner": "murmur2", "batch.num.messages": 20}
    # As a worker's does. Else a batch that a new partition refuses is sent again after later ones.
    producer = Producer(config | {"enable.idempotence": True})
    for record in records:
        stamp = int(record.time.timestamp() * 1000) + 61_000 if stamped else 0
        producer.produce(
            f"{settings.app}.{output}", msgspec.json.encode(record), record.sensor, timestamp=stamp
        )
    assert producer.flush(60) == 0


def new_app(broker, name):
    settings = Settings(broker=broker, app=name, topic=[f"{name}.in"], partitions=2)
    ensure_topics(admin_client(broker), settings)
    return settings


@pytest.fixture(scope="module")
def app(broker):
    settings = new_app(broker, f"show-{time.time_ns()}")
    write(settings, "history", [window(name, hour) for hour in range(HOURS) for name in ("a", "b@c")])
    write(settings, "density", [window("b@c", 7), *(window(f"s{i % 9}", i) for i in range(2000))])
    write(settings, "density", [window("a", HOURS)])
    return settings


def run(app, *words):
    flags = ["--broker", app.broker, "--app", app.app]
    return CliRunner().invoke(densiflow, [*words, *flags], catch_exceptions=False).output


@pytest.mark.parametrize("written", ["live", "as a backlog", "sensor by sensor"])
def test_a_span_gives_the_windows_that_overlap_it_however_they_were_written(broker, unique, written):
    settings, start = new_app(broker, unique("app")), (time.time() // HOUR - HOURS - 1) * HOUR
    lives = {"always": range(HOURS), "late": range(150, HOURS), "gap": [*range(30), *range(120, 160)]}
    lives |= {f"other-{i}": range(HOURS) for i in range(4)}
    records = [window(name, hour, start) for name, hours in lives.items() for hour in hours]
    if written != "sensor by sensor":
        records.sort(key=lambda record: record.time)
    write(settings, "history", records, stamped=written == "live")
    for name in ("always", "late", "gap"):
        for first, last in ((-50, 2), (24, 48), (100.5, 155.5), (199, math.inf), (125, 125), (0.5, 0.5)):
            found = read_history(settings, name, start + first * HOUR, start + last * HOUR)
            expected = [hour for hour in lives[name] if hour + 1 > first and (hour < last or hour == first)]
            assert [record.min for record in found] == expected, (name, first, last)


def test_an_amended_window_replaces_the_first_and_count_windows_are_found_by_their_ends(broker, unique):
    settings = new_app(broker, unique("app"))
    amended = [window("a", 0), window("a", 1), window("a", 0, count=12), window("a", 1), window("a", 2)]
    counted = [
        window("n", hour, window_start=None, window_end=utc(START + hour * HOUR)) for hour in range(60)
    ]
    write(settings, "history", amended + counted)
    assert [record.count for record in read_history(settings, "a", START, START + HOUR)] == [12]
    found = read_history(settings, "n", START + 40.5 * HOUR, START + 42.5 * HOUR)
    assert [record.min for record in found] == [41, 42, 43]


def test_the_present_is_the_last_record_and_a_tombstone_ends_it(app, broker, unique):
    assert [read_present(app, name).min for name in ("a", "b@c", "s0")] == [HOURS, 7, 1998]
    settings = new_app(broker, unique("app"))
    write(settings, "density", [window("a", 1)])
    producer = Producer({"bootstrap.servers": broker, "partitioner": "murmur2"})
    producer.produce(f"{settings.app}.density", None, "a")
    assert producer.flush(60) == 0
    assert read_present(settings, "a") is None


def test_show_merges_a_span_in_the_zone_that_is_given(app):
    span = ["show", "a", "--from", "2026-01-02", "--to", "2026-01-03", "--timezone", "Europe/Berlin"]
    record = json.loads(run(app, *span, "--json"))
    assert (record["windows"], record["count"], record["min"], record["max"]) == (24, 240, 23, 47)
    assert (record["mean"], record["stddev"]) == pytest.approx((35, 24 / 12**0.5))
    assert (record["window_start"], record["beyond"]) == ("2026-01-01T23:00:00.000Z", {"high": 0.5})
    assert Density.from_record(record).cdf([29, 41]) == pytest.approx(np.array([0.25, 0.75]), abs=1e-3)
    text = run(app, *span)
    assert text.startswith(
        "a: 240 readings in 24 windows, 2026-01-02 00:00:00 CET to 2026-01-03 00:00:00 CET"
    )
    assert ["50%", "35"] in map(str.split, text.splitlines())


def test_a_moment_is_in_history_or_in_the_present_window(app):
    for at, hour in (("2026-01-01T05:30", 5), (str(START + HOURS * HOUR + 5), HOURS), ("now", HOURS)):
        assert json.loads(run(app, "show", "a", "--at", at, "--json"))["min"] == hour


def test_compare_takes_two_sensors_or_one_at_two_times(app):
    two = json.loads(run(app, "compare", "a", "b@c", "--json"))
    assert (two["wasserstein"], two["similar"], two["b"]["sensor"]) == (HOURS - 7, False, "b@c")
    assert run(app, "compare", "a", "b@c", "--at", "2026-01-02").count("The two are similar.") == 1
    days = ["compare", "a@2026-01-01..2026-01-02", "@2026-01-03..2026-01-04"]
    assert "Scores: wasserstein 48," in run(app, *days)
    assert json.loads(run(app, *days, "--tolerance", "50", "--json"))["similar"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["show", "nobody"], "no sensor 'nobody'"),
        (["show", "a", "--at", "2020-01-01"], "no whole window at 2020-01-01 00:00:00 UTC"),
        (["show", "a", "--at", "tuesday"], "'tuesday' is not a time"),
        (["show", "a", "--at", "2026"], "'2026' is not a time"),
        (["show", "a", "--at", "1h", "--to", "now"], "not both"),
        (["show", "a", "--from", "1h", "--to", "2d"], "must end after it starts"),
        (["compare", "a", "@noon"], "'noon' is not a time"),
    ],
)
def test_a_mistake_is_named(app, words, cause):
    with pytest.raises(DensiflowError, match=cause):
        run(app, *words)


@pytest.fixture(scope="module")
def plant(broker):
    """Four simulated inverters under one sky, of which one gives 40% less from hour 10 on, and a vane."""
    settings, rng = new_app(broker, f"plant-{time.time_ns()}"), np.random.default_rng(0)
    means = rng.uniform(50, 150, (40, 1)) * rng.normal([1, 1.02, 1.04, 1], 0.005, (40, 4))
    means[10:, 3] *= 0.6
    records = [
        window(name, hour, mean=mean, min=0, max=2 * mean, edges=[0, 2 * mean], effective_samples=1)
        for hour, row in enumerate(means.tolist())
        for name, mean in zip("abcd", row, strict=True)
    ]
    write(settings, "history", [window("vane", 0, group="wind"), *records])
    write(settings, "density", records[-4:])
    return settings, means


def test_compare_leads_with_a_sentence_and_judges_sensors_that_move_together_as_a_pair(plant):
    app, means = plant
    for span, first in ([], -1), (["--from", "2026-01-01T12:00"], 12):
        loss = 1 - means[first:, 3].mean() / means[first:, 0].mean()
        weak = f"d is {loss:.0%} lower than a, and moves with it. The two are different.\n"
        assert run(app, "compare", "d", "a", *span).startswith(weak)
    assert json.loads(run(app, "compare", "a", "b", "--json"))["verdict"] == "similar"
    then = json.loads(run(app, "compare", "a", "@2026-01-01T03:30", "--json"))
    assert then["verdict"] == "unknown" and "moves" not in then["summary"]


def test_rank_lists_a_group_from_history(plant):
    app, means = plant
    for span, rows in (
        ([], slice(None)),
        (["--from", "2026-01-01T20:00", "--to", "2026-01-02"], slice(20, 24)),
    ):
        found = list(map(json.loads, run(app, "rank", "g", "--json", *span).splitlines()))
        expected = np.sort(means[rows].mean(axis=0))
        assert [one["sensor"] for one in found] == list("dabc")
        assert [one["ratio"] for one in found] == pytest.approx(expected / np.median(expected), rel=1e-5)
    lines = run(app, "rank", "--timezone", "Europe/Berlin").splitlines()
    assert lines[2].startswith("  d ") and lines[2].endswith("2026-01-01 11:00")
    assert "  With no peer in the same windows: vane" in lines
    for words, cause in (
        (["fans"], "no group 'fans'; it has 'g', 'wind'"),
        (["--to", "2020-01-01"], "in that span"),
    ):
        with pytest.raises(DensiflowError, match=cause):
            run(app, "rank", *words)


def test_two_sensors_that_differ_in_spread_alone_are_told_by_their_standard_deviations(broker):
    settings = new_app(broker, f"spread-{time.time_ns()}")
    steady = window("steady", 0, mean=5, stddev=0, min=5, max=5, edges=[5], mass=[], atoms=[(5, 1)], count=99)
    noisy = window("noisy", 0, mean=5, stddev=2.9, min=0, max=10, edges=[0, 10], count=99)
    write(settings, "density", [steady, noisy])
    assert run(settings, "compare", "noisy", "steady").startswith(
        "noisy has the same mean as steady, and has a standard deviation of 2.9 against 0. The two are diff"
    )


def test_a_spread_that_is_far_larger_is_told_even_where_the_verdict_is_unknown(broker):
    settings = new_app(broker, f"brief-{time.time_ns()}")
    sound = window("sound", 0, mean=8.4, stddev=0.04, min=8.3, max=8.5, edges=[8.3, 8.5], effective_samples=2)
    shape = {"edges": [4.6, 8.3, 8.5], "mass": [0.2, 0.8], "effective_samples": 2}
    write(settings, "density", [sound, window("upset", 0, mean=8, stddev=0.9, min=4.6, max=8.5, **shape)])
    told = run(settings, "compare", "upset", "sound")
    assert "and has a standard deviation of 0.9 against 0.04. There are too few" in told


def test_a_gap_that_is_no_percentage_cannot_be_taken_for_one(broker):
    settings = new_app(broker, f"frost-{time.time_ns()}")
    frost = window("frost", 0, mean=-11, min=-12, max=-10, edges=[-12, -10])
    write(settings, "density", [frost, window("thaw", 0, mean=3, min=2, max=4, edges=[2, 4])])
    assert run(settings, "compare", "frost", "thaw").startswith("frost is lower than thaw by 14")


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        ([], "That is more than chance, but small beside the range of their readings."),
        (["--tolerance", "20"], "That is within the tolerance."),
        (["--delta", "2"], "Their densities agree to within delta."),
    ],
)
def test_a_gap_between_similar_sensors_is_told_with_the_reason_why_it_does_not_count(broker, flags, ending):
    """Both are dark for most of the time, so a loss of 24% is small beside their range."""
    settings, rng = new_app(broker, f"dark-{time.time_ns()}"), np.random.default_rng(0)
    peaks = rng.uniform(50, 150, (30, 1)) * rng.normal([0.76, 1], 0.002, (30, 2))
    dark = {"min": 0, "mass": [0.3], "atoms": [(0, 0.7)], "effective_samples": 1}
    records = [
        window(name, hour, mean=0.15 * peak, max=peak, edges=[0, peak], **dark)
        for hour, row in enumerate(peaks.tolist())
        for name, peak in zip(("weak", "sound"), row, strict=True)
    ]
    write(settings, "history", records)
    words = "compare", "weak", "sound", "--from", "2026-01-01", *flags
    assert json.loads(run(settings, *words, "--json"))["verdict"] == "similar"
    told = run(settings, *words)
    assert told.startswith(f"weak is 24% lower than sound, and moves with it. {ending}\n")
    assert "similar" not in told.lower()
