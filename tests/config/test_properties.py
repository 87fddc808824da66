"""The table `[kafka]`."""

import pytest

from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import client_config, connect


def test_properties_reach_the_clients_however_they_are_spelled_and_stay_hidden(write, monkeypatch):
    lines = ["[kafka]", 'client.rack = "a"', '"socket.timeout.ms" = 45000', "socket.keepalive.enable = true"]
    monkeypatch.setenv("DENSIFLOW_KAFKA__SASL_OAUTHBEARER_CLIENT_SECRET", "s3cret")
    monkeypatch.setenv("DENSIFLOW_KAFKA__CLIENT_RACK", "b")
    settings = load_settings(write(lines, "s.toml"))
    expected = {
        "client.rack": "b",
        "socket.timeout.ms": "45000",
        "socket.keepalive.enable": "true",
        "sasl.oauthbearer.client.secret": "s3cret",
    }
    assert expected.items() <= client_config(settings, {"client.rack": "default"}).items()
    assert "s3cret" not in f"{settings!r} {settings.model_dump(mode='json', warnings=False)}"


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("isolation.level", "counts once"),
        ("group.instance.id", "counts once"),
        ("topic.acks", "counts once"),
        ("bootstrap.servers", "set broker"),
        ("enable.ssl.certificate.verification", "always verified"),
    ],
)
def test_a_property_that_would_break_a_promise_is_refused(name, reason):
    with pytest.raises(DensiflowError, match=f"kafka: {name} cannot be set here.*{reason}"):
        load_settings(flags={"kafka": {name: "0"}})


@pytest.mark.parametrize("name", ["client.rak", "linger.ms", "logger", "error.cb"])
def test_a_property_that_librdkafka_refuses_is_one_message(name):
    with pytest.raises(DensiflowError, match=r"librdkafka refuses|cannot be set"):
        connect(load_settings(flags={"broker": "127.0.0.1:1", "kafka": {name: "soon"}}), timeout_s=0.1)
