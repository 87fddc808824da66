"""`mute`, `accept` and `forget` say when no sensor matches."""

import pytest
from confluent_kafka import Producer
from typer.testing import CliRunner

from densiflow.cli.main import app as densiflow
from densiflow.config.settings import Settings
from densiflow.kafka import sensor_search
from densiflow.kafka.scanning import read_all
from testkit.topics import create_topic
from tests.kafka.test_secured_worker import allow


def fleet(broker, app):
    """`old` reported long ago, and `gone` has been forgotten."""
    create_topic(broker, f"{app}-commands", 1)
    create_topic(broker, f"{app}.density", 2)
    producer = Producer({"bootstrap.servers": broker, "partitioner": "murmur2", "enable.idempotence": True})
    for name in ["old", "gone", *(f"pump-{at % 500}" for at in range(20_000))]:
        producer.produce(f"{app}.density", b"{}", name)
    producer.produce(f"{app}.density", None, "gone")
    assert producer.flush(60) == 0
    return app


def run(broker, app, *words, env=None):
    result = CliRunner().invoke(densiflow, [*words, "--broker", broker, "--app", app], env=env)
    assert result.exit_code == 0, result.exception
    return result.output


def sent(broker, app):
    return len(list(read_all(Settings(broker=broker, app=app), f"{app}-commands")))


@pytest.mark.kafka
def test_a_typo_is_named_and_the_command_is_still_sent(secured, unique, monkeypatch):
    broker, app = secured.address, fleet(secured.address, unique("app"))
    monkeypatch.setattr(sensor_search, "PATIENCE_S", 60)
    for words in (["mute"], ["accept"], ["forget", "--yes"]):
        assert "No sensor matches pmup-3 now." in run(broker, app, *words, "pmup-3")
        assert "match" not in run(broker, app, *words, "pump-3")
    for pattern, found in {"pump-?": True, "old": True, "o*": True, "gone": False, "g*": False}.items():
        assert ("match" not in run(broker, app, "mute", pattern)) == found
    assert sent(broker, app) == 11


@pytest.mark.kafka
@pytest.mark.parametrize("right", ["", "DESCRIBE"])
def test_a_login_that_may_only_send_commands_still_can(secured, unique, password, right):
    app = fleet(secured.address, unique("app"))
    allow(
        secured.address,
        ("topic", f"{app}-commands", "literal", "WRITE"),
        ("topic", f"{app}.density", "literal", right),
    )
    login = {"USERNAME": "restricted", "PASSWORD": password, "TLS": "false"}
    env = {f"DENSIFLOW_SECURITY__{name}": value for name, value in login.items()}
    for word in ("mute", "forget"):
        said = run(secured.addresses["CLEAR"], app, word, "pmup-3", env=env)
        assert "Whether a sensor matches is not known" in said and "No sensor" not in said
    assert sent(secured.address, app) == 2
