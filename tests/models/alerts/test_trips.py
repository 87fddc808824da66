"""A level that steps in the middle of a sub-window, in a simulated solar plant."""

import numpy as np
import pandas as pd

import densiflow


def test_a_trip_is_a_loss_against_the_peers_and_no_spike_to_the_last_healthy_reading():
    times = pd.date_range("2026-06-01", periods=12 * 96, freq="15min")
    sun = 1300 * np.sin((times.hour + times.minute / 60 - 6) / 12 * np.pi).to_numpy().clip(0)
    noise = np.random.default_rng(0).normal(1, 0.01, (len(times), 8))
    plant = pd.DataFrame(sun[:, None] * noise, times, list("abcdefgh"))
    plant.loc["2026-06-11 12:15":"2026-06-11 13:30", "a"] = 0.0
    alerts = densiflow.replay(plant, wide=True, window="1d").alerts
    reasons = alerts[alerts["state"] == "firing"].set_index(["sensor", "kind"])["reason"]
    assert set(reasons.index) == {("a", "drift"), ("a", "peer")}
    assert reasons["a", "peer"].startswith("Reads 100% less than its peers: 0 where 12")
