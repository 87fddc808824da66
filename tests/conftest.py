"""Fixtures for every test folder: a real Kafka broker, unique names, and a clean environment."""

import gc
import os
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.secured"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# These say where the tests find their tools. Any other variable would change the settings under test.
KEPT_VARIABLES = ("DENSIFLOW_TEST_", "DENSIFLOW_MAVEN_MIRROR")


def pytest_configure():
    # A shell ignores SIGINT in a background job, and children inherit that. They do not inherit a handler.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in list(os.environ):
        if name.upper().startswith("DENSIFLOW_") and not name.startswith(KEPT_VARIABLES):
            del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test files import lasts for the whole run, so the garbage collector need not look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "broker" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def broker():
    """HOST:PORT of real Kafka: a local one, or what DENSIFLOW_TEST_BROKER names. Fails if there is none."""
    from densiflow.config.settings import Settings
    from densiflow.kafka.clients import connect
    from densiflow.local.kafka import LocalKafka

    choice = os.environ.get("DENSIFLOW_TEST_BROKER")
    if not choice:
        with LocalKafka() as kafka:
            yield kafka.address
    elif choice == "testcontainers":
        from testcontainers.community.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        container.with_env("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1")
        container.with_env("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1")
        container.with_env("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "500")
        with container:
            yield container.get_bootstrap_server()
    else:
        connect(Settings(broker=choice))
        yield choice


@pytest.fixture
def registry():
    from testkit.registry import StandIn

    with StandIn() as server:
        yield server


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = "\n".join(content) + "\n" if isinstance(content, list) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def unique():
    """`unique("app")` is an app, topic or group name that no other test or run has used."""
    return lambda prefix="test": f"{prefix}-{uuid.uuid4().hex[:10]}"
