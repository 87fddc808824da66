import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import asdict, replace
from prometheus_client import generate_latest
from prometheus_client.openmetrics import exposition, parser
from prometheus_client.parser import text_string_to_metric_families

from densiflow.config.settings import Settings
from densiflow.models.records import HistoryRecord
from densiflow.monitoring import catalogue
from densiflow.monitoring.metrics import Metrics
from densiflow.monitoring.series import LABEL_CHARS
from testkit.encoded import observe
from testkit.groups import group_of
from tests.support.records import Z, alert, density, renamed, similarity

BUCKET = "densiflow_sensor_distribution_bucket"


def scrape(metrics, name=None):
    families = text_string_to_metric_families(generate_latest(metrics.registry).decode())
    return [sample for family in families for sample in family.samples if name in (None, sample.name)]


def exported(metrics, name=None):
    return {sample.labels["sensor"] for sample in scrape(metrics, name) if "sensor" in sample.labels}


def buckets(metrics):
    return np.array([(float(sample.labels["le"]), sample.value) for sample in scrape(metrics, BUCKET)]).T


def firing(metrics):
    samples = scrape(metrics, "densiflow_sensor_alert")
    return {(sample.labels["sensor"], sample.labels["kind"]) for sample in samples if sample.value}


@pytest.fixture
def metrics():
    return Metrics(Settings())


def test_the_list_is_what_is_exported_and_what_the_docs_say(metrics):
    families = {f.name: f for f in metrics.registry.collect() if f.name.startswith("densiflow_")}
    assert {name: family.type for name, family in families.items()} == {
        metric.name.removesuffix("_total"): metric.kind.replace(" ", "") for metric in catalogue.METRICS
    }
    docs = (Path(__file__).parents[2] / "docs/metrics.md").read_text()
    for scope in ("worker", "sensor", "group"):
        table = catalogue.markdown_table(scope)
        assert f"\n\n{table}\n\n" in docs, f"docs/metrics.md should hold:\n{table}"


def test_a_sensor_has_quantiles_a_distance_and_an_alert_state(metrics):
    record = density("a")
    for each in (record, similarity("a", {"b": 0.25, "c": 3.0}), alert("a", "drift")):
        observe(metrics, 0, each)
    assert {s.labels["q"]: s.value for s in scrape(metrics, "densiflow_sensor_quantile")} == record.quantiles
    assert [s.value for s in scrape(metrics, "densiflow_sensor_nearest_distance")] == [0.25]
    assert firing(metrics) == {("a", "drift")}
    observe(metrics, 0, alert("a", "drift", "resolved"))
    assert [s.value for s in scrape(metrics, "densiflow_sensor_alert")] == [0] * 6


def test_a_sensor_has_its_gap_and_its_ratio_if_that_means_anything(metrics):
    for name, ratio in ("a", 0.9), ("b", None):
        observe(metrics, 0, renamed(similarity(name, {"c": 1.0}), name, gap=-2.0, ratio=ratio))
    for metric, expected in ("gap", {"a": -2, "b": -2}), ("ratio", {"a": 0.9}):
        assert {
            s.labels["sensor"]: s.value for s in scrape(metrics, f"densiflow_sensor_{metric}")
        } == expected


def test_the_share_past_each_limit_is_a_gauge(metrics):
    observe(metrics, 0, renamed(density("a"), "a", beyond={"high": 0.125}))
    observe(metrics, 0, density("b"))
    found = [
        (s.labels["sensor"], s.labels["limit"], s.value) for s in scrape(metrics, "densiflow_sensor_beyond")
    ]
    assert found == [("a", "high", 0.125)]


def test_a_history_record_is_not_the_present(metrics):
    observe(metrics, 0, HistoryRecord(**asdict(density("a"))))
    assert not exported(metrics)


def test_the_largest_groups_are_exported_until_they_go():
    metrics, record = Metrics(Settings(metrics_limit=2)), group_of([Z[:500], Z[500:1000]])[0]

    def medians():
        samples = scrape(metrics, "densiflow_group_quantile")
        return {sample.labels["group"]: sample.value for sample in samples if sample.labels["q"] == "0.5"}

    for partition, (name, sensors) in enumerate({"a": 2, "b": 9, "c": 5}.items()):
        observe(metrics, partition, replace(record, group=name, sensors=sensors))
    assert medians() == dict.fromkeys("bc", record.quantiles["0.5"])
    assert metrics.registry.get_sample_value("densiflow_groups_omitted") == 1
    metrics.forget("groups", "b")
    metrics.drop_partition(2)
    assert list(medians()) == ["a"]
    observe(metrics, 0, replace(record, group="a", stale=2))
    assert not medians()


@pytest.mark.parametrize("samples", [Z, 50 + Z, Z[:7] - 50, np.append(50 + Z, -1e9)])
def test_a_strict_openmetrics_parser_takes_a_scrape(metrics, samples):
    for record in (density('a"\\\n', samples), alert("a"), group_of([Z])[0]):
        observe(metrics, 0, record)
    families = parser.text_string_to_metric_families(exposition.generate_latest(metrics.registry).decode())
    counts = [sample.value for family in families for sample in family.samples if sample.name == BUCKET]
    assert counts[-1] == len(samples)


def test_series_leave_with_a_partition_that_moves(metrics):
    for partition, name in enumerate("ab"):
        for record in (density(name), similarity(name, {"c": 1.0}), alert(name)):
            observe(metrics, partition, record)
    metrics.drop_partition(0)
    assert exported(metrics) == {"b"}
    assert metrics.registry.get_sample_value("densiflow_alerts_firing", {"kind": "peer"}) == 1


def test_a_dead_sensor_keeps_only_its_alert_until_it_is_forgotten(metrics):
    for record in (
        density("a"),
        similarity("a", {"b": 1}),
        density("a", status="stale"),
        alert("a", "silent"),
    ):
        observe(metrics, 0, record)
    assert {s.name for s in scrape(metrics) if "sensor" in s.labels} == {
        "densiflow_sensor_alert",
        "densiflow_sensor_alert_info",
    }
    observe(metrics, 0, alert("a", "silent", "resolved"))
    for output in ("density", "similarity"):
        metrics.forget(output, "a")
    assert not exported(metrics)


def test_recovery_replaces_only_that_partitions_alerts(metrics):
    observe(metrics, 0, alert("old"))
    observe(metrics, 1, alert("other"))
    metrics.set_firing(0, [("a", "pumps", "stuck"), ("a", "pumps", "peer")], {})
    assert firing(metrics) == {("a", "stuck"), ("a", "peer"), ("other", "peer")}


def test_ten_thousand_sensors_stay_capped_with_alerting_ones_first(metrics):
    template, names = density("", bins=256), [f"s{i:05}" for i in range(10_000)]
    observe(metrics, 0, alert("s09000"))
    metrics.set_alerting({"s09000", "s09999"})
    tracemalloc.start()
    for i in np.random.default_rng(0).permutation(len(names)):
        observe(metrics, 0, renamed(template, names[i], edges=list(template.edges), mass=list(template.mass)))
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    metrics.healthy.set(1)

    samples = scrape(metrics)
    assert {s.labels["sensor"] for s in samples if s.name == BUCKET} == {*names[:198], "s09000", "s09999"}
    assert len(samples) < 12_000
    values = {sample.name: sample.value for sample in samples}
    assert values["densiflow_healthy"] == 1
    assert values["densiflow_sensors_omitted"] == 9_800
    assert held_bytes < 0.1 * len(names) * 8 * (len(template.edges) + len(template.mass))


def test_a_sensor_past_the_cap_is_exported_while_it_alerts_on_another_worker():
    metrics = Metrics(Settings(metrics_limit=2))

    def publish_all():
        for name in "abcdefgz":
            observe(metrics, 0, density(name))

    publish_all()
    metrics.set_alerting({"z"})
    assert exported(metrics, "densiflow_sensor_quantile") == {"a", "z"}
    publish_all()
    assert exported(metrics, BUCKET) == {"a", "z"}
    metrics.set_alerting(set())
    publish_all()
    assert exported(metrics, BUCKET) == {"a", "b"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"metrics_sensors": "pump-*,fan-1"}, {"pump-1", "fan-1", "valve"}),
        ({"metrics_sensors": []}, {"valve"}),
        ({"metrics_limit": 0}, set()),
    ],
)
def test_selection(settings, expected):
    metrics = Metrics(Settings(**settings))
    for name in ("pump-1", "fan-1", "fan-10", "valve"):
        observe(metrics, 0, density(name))
    observe(metrics, 0, alert("valve"))
    assert exported(metrics) == expected
    assert metrics.registry.get_sample_value("densiflow_alerts_firing", {"kind": "peer"}) == 1


def test_long_names_are_cut_and_stay_distinct_and_odd_ones_stay_text(metrics):
    odd = 'a"} 1\ndensiflow_healthy{x="\\é'
    for name in ("x" * 1999 + "1", "x" * 1999 + "2", odd):
        observe(metrics, 0, density(name, group="g" * 2000))
    assert len(exported(metrics)) == 3
    assert odd in exported(metrics)
    assert max(len(value) for s in scrape(metrics) for value in s.labels.values()) == LABEL_CHARS


@pytest.mark.parametrize(
    "samples",
    [2.5 + 3 * Z, 1e-9 * Z, 1e29 * Z, 1e9 + 1e-3 * Z, np.maximum(Z, 0), np.append(20 + Z / 10, 65535)],
    ids=["-5 to 10", "tiny", "huge", "offset", "atom", "outlier"],
)
def test_buckets_are_even_in_numeric_order_and_count_the_readings(metrics, samples):
    observe(metrics, 0, density("a", samples, bins=256))
    bounds, counts = buckets(metrics)
    assert len(set(np.diff(bounds[:-1]))) == 1
    assert (np.diff(bounds) > 0).all()
    assert (bounds[-1], counts[-1]) == (np.inf, len(samples))
    assert counts == pytest.approx([(samples <= bound).sum() for bound in bounds], abs=9)
    assert (np.diff(counts) > 20).sum() >= 9


@pytest.mark.parametrize(
    "samples", [[0.0], [21.5], [-1e30], [5e-324], [7.4, np.nextafter(7.4, 8)], [0, 5e-324]]
)
def test_a_constant_sensor_has_buckets_around_it(metrics, samples):
    observe(metrics, 0, density("a", samples))
    bounds, counts = buckets(metrics)
    assert (np.diff(bounds) > 0).all()
    assert (counts[0], counts[-2]) == (0, len(samples))


def test_an_angle_has_buckets_over_the_whole_circle(metrics):
    record = density("vane", 5 * Z % 360, period=360.0)
    record.quantiles |= {"0.01": 348.0, "0.99": 12.0}
    observe(metrics, 0, record)
    bounds, _ = buckets(metrics)
    assert bounds[0] <= 0 and bounds[-2] >= 360


def test_buckets_hold_still_widen_onto_old_bounds_and_come_back_into_focus(metrics):
    def bounds_for(samples):
        observe(metrics, 0, density("a", samples))
        return buckets(metrics)[0][:-1]

    first = bounds_for(20 + Z)
    for wobble in np.random.default_rng(1).normal(0, 0.3, 20):
        assert (bounds_for(20 + wobble + Z * (1 + wobble / 3)) == first).all()
    wider = bounds_for(30 + Z)
    assert wider[0] < 18 and wider[-1] > 32
    assert set(wider[(wider >= first[0]) & (wider <= first[-1])]) <= set(first)
    bounds_for(np.append(20 + Z, [65535] * 200))
    assert (bounds_for(20 + Z) == first).all()


def test_scrapes_run_beside_updates():
    metrics, template, done = Metrics(Settings(metrics_limit=5)), density(""), threading.Event()

    def churn():
        while not done.is_set():
            for i in range(3000):
                observe(metrics, i % 3, renamed(template, str(i)))
                observe(metrics, i % 3, alert(str(i)))
            metrics.drop_partition(0)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        sizes = [len(exported(metrics)) for _ in range(25)]
    finally:
        done.set()
        thread.join()
    assert max(sizes) == 5
