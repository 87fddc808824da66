"""The whole product through TLS and SASL, with no more rights than docs/security.md lists."""

import json

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter, AclOperation, AclPermissionType

from testkit.topics import admin_client, create_topic, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker, run_command


@pytest.fixture
def login(certificates, password):
    return {
        "DENSIFLOW_SECURITY__CA_FILE": str(certificates / "ca.crt"),
        "DENSIFLOW_SECURITY__USERNAME": "restricted",
        "DENSIFLOW_SECURITY__PASSWORD": password,
    }


def allow(broker, *rights):
    bindings = [
        AclBinding(kind, name, pattern, "User:restricted", "*", AclOperation[what], AclPermissionType.ALLOW)
        for kind, name, pattern, operations in rights
        for what in operations.split()
    ]
    admin = admin_client(broker)
    for answer in admin.create_acls(bindings).values():
        answer.result(30)
    # The answer is the controller's, and the broker learns of the rights a moment later.
    anything = AclBindingFilter("any", None, "any", None, None, "any", "any")
    wait_for(lambda: set(bindings) <= set(admin.describe_acls(anything).result(30)), "the rights")


@pytest.mark.kafka
def test_publish_worker_and_tail_with_the_documented_rights(secured, login, password, unique, tmp_path):
    app, source, address = unique("app"), unique("source"), secured.addresses["LOGIN"]
    create_topic(secured.address, source)
    allow(
        secured.address,
        ("topic", source, "literal", "READ WRITE"),
        ("topic", app, "prefixed", "CREATE READ WRITE DELETE DESCRIBE_CONFIGS"),
        ("group", app, "literal", "READ"),
        ("group", app, "prefixed", "DESCRIBE"),
        ("transactional_id", app, "prefixed", "WRITE"),
    )
    file = tmp_path / "readings.csv"
    file.write_text("sensor,value\n" + "".join(f"pump,{value}\n" for value in range(100)))
    flags = ["--broker", address, "--app", app]
    with ForkedWorker(address, app, "--topic", source, "--window", 1000, "--verbose", env=login) as worker:
        published = run_command("publish", file, "--topic", source, *flags, env=login)
        assert published.returncode == 0, published.stderr
        worker.ready()
        wait_for_totals(secured.address, app, {"pump": 100})
        tailed = run_command("tail", "density", "--no-follow", *flags, env=login)
        assert json.loads(tailed.stdout.splitlines()[-1])["mean"] == pytest.approx(49.5)
        checked = run_command("check", "--as-worker", "--topic", source, *flags, env=login)
        assert checked.returncode == 0 and "has replication 1" in checked.stdout, (
            checked.stdout + checked.stderr
        )
        assert worker.stop() == 0
        assert "restored" not in worker.log
        assert "uthoriz" not in worker.log + tailed.stderr
        assert password not in worker.log + published.stderr + tailed.stderr


@pytest.mark.kafka
def test_check_names_what_a_worker_would_lack_and_still_serves_a_reader(secured, login, unique):
    app, source = unique("app"), unique("source")
    create_topic(secured.address, source)
    send(secured.address, source, [{"sensor": "pump", "value": 1}])
    create_topic(secured.address, f"{app}-readings", 8, retention_ms=-1, max_message_bytes=5000)
    allow(
        secured.address,
        ("topic", source, "literal", "READ"),
        ("topic", app, "prefixed", "READ DESCRIBE_CONFIGS"),
        ("group", app, "prefixed", "DESCRIBE"),
    )
    flags = ["check", "--broker", secured.addresses["LOGIN"], "--app", app, "--topic", source]
    plain, strict = run_command(*flags, env=login), run_command(*flags, "--as-worker", env=login)
    assert (plain.returncode, strict.returncode) == (0, 1), plain.stderr
    said = " ".join(strict.stdout.split())
    for lack in (
        f"{app}-readings needs the right to Delete and Write",
        f"cannot create {app}-commands, {app}-density-changelog",
        "max.message.bytes=5000",
        f"transactional ids with the prefix {app} need",
    ):
        assert lack in said


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("change", "message"),
    [({"DENSIFLOW_SECURITY__PASSWORD": "wrong"}, "refused the credentials"), ({}, "uthorization failed")],
)
def test_a_worker_that_is_turned_away_says_so_in_one_line(secured, login, unique, change, message):
    with ForkedWorker(secured.addresses["LOGIN"], unique("app"), env=login | change) as worker:
        wait_for(lambda: not worker.running, "the worker to exit")
        assert worker.process.poll() == 1
        [line] = worker.log.splitlines()
        assert message in line
