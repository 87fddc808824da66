import socket

import pytest
from confluent_kafka import Consumer, TopicPartition

from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError
from densiflow.kafka.admin import create
from densiflow.kafka.clients import client_config, connect, patient_producer, send_now
from densiflow.local.kafka import free_port

WRONG = "not-the-s3cret"
CA = {"ca_file": "ca.crt"}
LOGIN = {"username": "ada", "password": None}


@pytest.fixture
def settings_for(certificates, password):
    """Files are named within `certificates`, and None stands for the right password."""

    def build(address, security):
        filled = {
            name: certificates / value if name.endswith("_file") else password if value is None else value
            for name, value in security.items()
        }
        return load_settings(flags={"broker": address, "security": filled})

    return build


def send(settings, topic):
    create(connect(settings), {topic: {}}, 1)
    send_now(patient_producer(settings), topic, [(None, b"reading")])


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("listener", "security"),
    [
        ("TLS", CA),
        ("MUTUAL", {**CA, "cert_file": "client.crt", "key_file": "client.key", "key_password": None}),
        ("MUTUAL", {**CA, "cert_file": "client.pem", "key_password": None}),
        ("LOGIN", {**CA, **LOGIN}),
        ("LOGIN", {**CA, **LOGIN, "mechanism": "SCRAM-SHA-256"}),
        ("LOGIN", {**CA, **LOGIN, "mechanism": "scram-sha-512"}),
        ("CLEAR", {**LOGIN, "tls": False}),
    ],
)
def test_one_set_of_settings_serves_every_kind_of_client(secured, settings_for, unique, listener, security):
    settings, topic = settings_for(secured.addresses[listener], security), unique()
    send(settings, topic)
    assert topic in connect(settings).list_topics(timeout=10).topics
    consumer = Consumer({**client_config(settings), "group.id": unique(), "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition(topic, 0, 0)])
    assert consumer.poll(20).value() == b"reading"
    consumer.close()


@pytest.mark.kafka
def test_clients_trust_the_systems_authorities(secured, settings_for, certificates, unique, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.crt"))
    settings, topic = settings_for(secured.addresses["TLS"], {"tls": True}), unique()
    send(settings, topic)
    assert topic in connect(settings).list_topics(timeout=10).topics


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("listener", "security", "message"),
    [
        ("TLS", {"tls": True}, "certificate of Kafka at .* is not trusted"),
        ("TLS", {"ca_file": "stranger.crt"}, "is not trusted.*stranger.crt"),
        ("MISNAMED", CA, "is not trusted.*name that host"),
        ("MUTUAL", CA, "wants a client certificate"),
        ("LOGIN", {**CA, **LOGIN, "password": WRONG}, "refused the credentials of 'ada'"),
        (
            "LOGIN",
            {**CA, **LOGIN, "password": WRONG, "mechanism": "SCRAM-SHA-512"},
            "refused the credentials",
        ),
        ("CLEAR", {**LOGIN, "tls": False, "mechanism": "SCRAM-SHA-256"}, "supported mechanisms: PLAIN"),
        ("TLS", {**CA, **LOGIN}, "takes no SASL login"),
        ("CLEAR", LOGIN, "does not answer in TLS"),
        ("TLS", {}, "may need TLS or a login"),
        ("ASTRAY", {}, "sends its clients on to 127.0.0.1.*advertised.listeners"),
    ],
)
def test_each_refusal_has_its_own_message(
    secured, settings_for, password, capfd, caplog, listener, security, message
):
    caplog.set_level("DEBUG")
    settings = settings_for(secured.addresses[listener], security)
    with pytest.raises(DensiflowError, match=message) as refusal:
        connect(settings, timeout_s=4 if "TLS" in message else 10)
    assert capfd.readouterr().err == ""
    for secret in (password, WRONG):
        assert secret not in f"{refusal.value} {caplog.text}"


def test_nobody_listening(settings_for, capfd):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(DensiflowError, match=f"^cannot reach Kafka at {address}: Connection refused. Check"):
        connect(settings_for(address, {}), timeout_s=2)
    assert capfd.readouterr().err == ""


def test_a_server_that_never_answers(settings_for):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(DensiflowError, match="no answer"):
        connect(settings_for(f"127.0.0.1:{server.getsockname()[1]}", {}), timeout_s=0.3)


def test_credentials_from_variables_turn_tls_on_and_stay_hidden(monkeypatch):
    monkeypatch.setenv("DENSIFLOW_SECURITY__USERNAME", "1001")
    monkeypatch.setenv("DENSIFLOW_SECURITY__PASSWORD", "8675309")
    settings = load_settings()
    assert settings.security.librdkafka()["security.protocol"] == "SASL_SSL"
    assert settings.security.librdkafka()["sasl.password"] == "8675309"
    assert "8675309" not in f"{settings} {settings!r} {settings.security.model_dump_json()}"


@pytest.mark.parametrize(
    ("security", "message"),
    [
        ({"password": WRONG}, "needs both username and password"),
        ({"mechanism": "SCRAM-SHA-256"}, "needs both username and password"),
        ({"username": "ada", "pasword": WRONG}, "pasword: no such setting"),
        ({"username": "ada", "password": [WRONG]}, "security.password"),
        ({**LOGIN, "mechanism": "GSSAPI"}, "SCRAM-SHA-512"),
        ({"ca_file": "missing.crt"}, "security.ca_file"),
        ({"ca_file": "ca.key"}, "cannot read PEM certificates"),
        ({**CA, "tls": False}, "no use with tls = false"),
        ({"key_file": "client.key"}, "need cert_file"),
        ({"cert_file": "client.pem"}, "needs its key_password"),
        ({"cert_file": "client.pem", "key_password": WRONG}, "needs its key_password"),
        ({"cert_file": "client.crt", "key_file": "stranger.key"}, "belong together"),
    ],
)
def test_wrong_settings_are_named_without_their_secrets(settings_for, security, message):
    with pytest.raises(DensiflowError, match=message) as error:
        settings_for("127.0.0.1:9092", security)
    assert WRONG not in str(error.value)
