"""Runs of the fault harness, and proof that it can fail."""

import pytest

from tests.faults.harness import FAULTS, run, schedule
from tests.faults.oversized import endure

pytestmark = [pytest.mark.kafka, pytest.mark.timeout(900)]


def test_a_crash_in_a_checkpoint_and_a_frozen_writer_leave_the_results_exact():
    assert run(["kill_in_checkpoint", "freeze_before_write"], readings=80_000, seed=1) >= 80_000


@pytest.mark.long
def test_every_kind_of_fault_leaves_the_results_exact():
    assert run(schedule(len(FAULTS), seed=1), readings=50_000, seed=1) >= 50_000


@pytest.mark.long
def test_three_brokers_give_exact_results_after_one_is_dead_hung_or_isolated():
    faults = ["kill_transaction_coordinator", "hang_group_coordinator", "isolate_broker"]
    assert run(faults, 60_000, seed=1, nodes=3, short_timeouts=True) >= 60_000


@pytest.mark.long
def test_without_the_offset_guard_readings_count_twice():
    with pytest.raises(AssertionError, match=r"totals \(found, expected\)"):
        run(["kill", "kill_in_checkpoint"], readings=0, seed=1, sabotage="guard", patience_s=20)


@pytest.mark.long
def test_without_the_fence_a_frozen_worker_overwrites_newer_results():
    with pytest.raises(AssertionError, match="an outdated snapshot followed a newer one"):
        run(["freeze_before_write"] * 2, readings=0, seed=1, sabotage="fence", patience_s=40)


@pytest.mark.long
def test_floods_of_names_and_of_bad_messages_keep_within_the_budget(broker, unique):
    floods = [
        "long_names_in_groups_of_one",
        "new_fields_in_every_message",
        "tiny_bad_messages",
        "large_bad_messages",
    ]
    _, refused = endure(broker, unique("app"), floods, budget_mib=1024, scale=0.1, patience_s=120)
    assert refused > 100_000
