"""Alerts to incidents."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.sparse.csgraph import connected_components

from densiflow.models.incidents import asset_of, incidents
from densiflow.models.records import utc
from tests.support.records import START, alert


@pytest.mark.parametrize(
    ("sensor", "group", "asset"),
    [
        ("p7/temp", "pumps/temp", "p7"),
        ("p7", "pumps", "p7"),
        ("site/p7", "pumps", "site/p7"),
        ("g/n/d/Motor/Volts/V", "spb/Motor/Volts/V", "g/n/d"),
        ("urn:dev:10e2:voltage/V", "senml/voltage/V", "urn:dev:10e2"),
        ("/temp", "all/temp", "/temp"),
    ],
)
def test_the_asset_is_the_device_whose_quantities_share_a_name(sensor, group, asset):
    assert asset_of(alert(sensor, group=group)) == asset


def test_an_incident_has_its_sensors_in_order_of_onset_and_its_highest_severity():
    def of(quantity, state, at, **fields):
        return replace(alert(f"m/{quantity}", "drift", state, group=f"g/{quantity}", at=at), **fields)

    alerts = [of("a", "firing", 50), of("b", "firing", 10, reason="first"), of("b", "resolved", 40)]
    (firing,) = incidents(alerts, 10)
    assert (firing.state, firing.until, firing.severity) == ("firing", None, "warning")
    assert (firing.sensors, firing.reason, firing.since) == (["m/b", "m/a"], "first", utc(START + 10))
    # The record that began the last one has expired.
    alerts += [of("a", "resolved", 60, severity="critical"), of("c", "resolved", 99, since=utc(START + 55))]
    (over,) = incidents(alerts, 10)
    assert (over.id, over.alerts, over.severity, over.until) == (firing.id, 3, "critical", utc(START + 99))
    assert [one.sensors for one in incidents(alerts, 9)] == [["m/b"], ["m/a", "m/c"]]


spans = st.tuples(st.sampled_from("mn"), st.integers(0, 60), st.integers(0, 9) | st.just(math.inf))


@given(st.lists(spans, min_size=1, max_size=12), st.integers(0, 5))
def test_incidents_are_the_connected_components_of_alerts_that_touch(spans, gap_s):
    names = [f"{asset}/{at}" for at, (asset, _, _) in enumerate(spans)]
    alerts = [
        alert(name, state=state, group=f"g/{name[2:]}", at=at)
        for name, (_, start, length) in zip(names, spans, strict=True)
        for state, at in [("firing", start), ("resolved", start + length)]
        if at < math.inf
    ]
    touch = [[a == b and s <= t + m + gap_s and t <= s + n + gap_s for b, t, m in spans] for a, s, n in spans]
    count, labels = connected_components(np.array(touch))
    expected = [sorted(np.array(names)[labels == label]) for label in range(count)]
    assert sorted(sorted(one.sensors) for one in incidents(alerts, gap_s)) == sorted(expected)
