"""`densiflow delete` on real Kafka."""

import pytest
from typer.testing import CliRunner

from densiflow.cli.main import app as densiflow
from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.setup import ensure_topics
from densiflow.kafka.topics import Topics
from testkit.topics import admin_client, committed, create_topic, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker


def delete(broker, app, *flags, answer=""):
    return CliRunner().invoke(
        densiflow, ["delete", "--broker", broker, "--app", app, *flags], answer, catch_exceptions=False
    )


def names(broker, prefix):
    return {name for name in admin_client(broker).list_topics(timeout=30).topics if name.startswith(prefix)}


def test_it_refuses_then_lists_and_asks_then_deletes_the_app_and_not_its_source(broker, unique):
    app = unique("app")
    source = f"{app}.input"
    with ForkedWorker(broker, app, "--topic", source) as worker:
        worker.ready()
        send(broker, source, [{"sensor": "a", "value": 1}])
        wait_for_totals(broker, app, {"a": 1})
        with pytest.raises(DensiflowError, match="has running members"):
            delete(broker, app, "--yes")
        assert worker.stop() == 0
    for answer in ("n\n", ""):
        declined = delete(broker, app, answer=answer)
        assert declined.exit_code == 1 and source not in declined.output
        assert all(f"topic {name}\n" in declined.output for name in Topics(app).own())
    assert names(broker, app) == {*Topics(app).own(), source}
    assert committed(broker, app, source) == 1
    assert delete(broker, app, answer="y\n").exit_code == 0
    wait_for(lambda: names(broker, app) == {source}, "the app to be gone")
    with ForkedWorker(
        broker, app, "--topic", source
    ):  # A new app of that name reads its source from the start.
        wait_for_totals(broker, app, {"a": 1})


def test_a_topic_that_only_has_the_name_of_an_apps_is_kept(broker, unique):
    plant = unique("plant")
    create_topic(broker, f"{plant}-readings")
    with pytest.raises(DensiflowError, match="has no app"):
        delete(broker, plant, "--yes")
    assert names(broker, plant) == {f"{plant}-readings"}


def test_a_worker_does_not_make_a_users_topic_part_of_its_app(broker, unique):
    plant = unique("plant")
    create_topic(broker, f"{plant}-readings", 8, retention_ms=-1)
    send(broker, f"{plant}-readings", [{"sensor": "a", "value": 1}])
    with pytest.raises(DensiflowError, match="use another --app"):
        ensure_topics(admin_client(broker), Settings(app=plant, topic_pattern=f"{plant}-.*"))
    assert names(broker, plant) == {f"{plant}-readings"}
