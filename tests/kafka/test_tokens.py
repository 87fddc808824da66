"""Logins by token: OAUTHBEARER against a real broker and a stand-in issuer, and AWS's signer."""

import base64
import os
import sys
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from densiflow.config.settings import load_settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import client_config, connect
from testkit.topics import create_topic, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker
from tests.support.issuer import Issuer

SECRET = "s3cret: of+the/client"


@pytest.fixture
def issuer(certificates):
    with Issuer(certificates / "broker.pem", SECRET) as server:
        yield server


@pytest.fixture
def login(issuer, certificates):
    authority = str(certificates / "ca.crt")
    return {
        "mechanism": "OAUTHBEARER", "token_url": issuer.url, "client_id": "ada", "client_secret": SECRET,
        "scope": "kafka", "ca_file": authority, "token_ca_file": authority,
    }  # fmt: skip


def settings_of(security, broker="127.0.0.1:1"):
    return load_settings(flags={"broker": broker, "security": {k: v for k, v in security.items() if v}})


@pytest.mark.kafka
def test_a_worker_counts_on_through_the_expiry_of_its_tokens(secured, issuer, login, unique):
    app, source, issuer.lifetime_s, sent = unique("app"), unique("in"), 6, 0
    create_topic(secured.address, source)
    env = {f"DENSIFLOW_SECURITY__{name.upper()}": value for name, value in login.items()}
    env["DENSIFLOW_SECURITY__EXTENSIONS"] = '{"logicalCluster": "one"}'
    with ForkedWorker(secured.addresses["TOKEN"], app, "--topic", source, "--verbose", env=env) as worker:
        worker.ready()
        for _ in range(2):
            granted = len(issuer.forms)
            wait_for(lambda before=granted: len(issuer.forms) >= before + 2, "new tokens")
            send(secured.address, source, [{"sensor": "a", "value": 1}])
            wait_for_totals(secured.address, app, {"a": (sent := sent + 1)})
        assert SECRET not in worker.log and "eyJ" not in worker.log
    assert issuer.forms[0]["scope"] == ["kafka"]


@pytest.mark.kafka
def test_a_token_that_the_broker_refuses_is_one_message(secured, login):
    with pytest.raises(DensiflowError, match="refused the credentials of 'ada'"):
        connect(settings_of(login, secured.addresses["LOGIN"]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"client_secret": "wrong-s3cret"}, "gave no token to 'ada'.*invalid_client"),
        ({"token_ca_file": None}, "gave no token.*certificate"),
        ({"token_url": "http://127.0.0.1:1/token"}, "unencrypted"),
        ({"token_url": "https://ada:s3cret@127.0.0.1:1/token"}, "no user or password"),
        ({"client_id": None}, "SASL needs token_url and client_id and client_secret"),
        ({"username": "ada"}, "username has no use with the mechanism OAUTHBEARER"),
    ],
)
def test_a_login_that_cannot_work_names_the_cause_and_not_the_secret(login, change, message):
    with pytest.raises(DensiflowError, match=message) as error:
        connect(settings_of(login | change))
    assert "s3cret" not in str(error.value)


def test_the_secret_follows_no_redirect(issuer, login):
    with pytest.raises(DensiflowError, match="gave no token"):
        connect(settings_of(login | {"token_url": issuer.url + "s"}))
    assert not issuer.forms


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """AWS's library can find nothing but what a test gives it, and asks no metadata service."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUPKEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    return settings_of({"mechanism": "aws_msk_iam", "aws_region": "eu-west-1"})


def test_aws_signs_a_token_for_the_region(aws):
    config = client_config(aws)
    token, expiry_s, *_ = config["oauth_cb"]("")
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    assert (config["security.protocol"], config["sasl.mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    assert query["Action"] == ["kafka-cluster:Connect"]
    key, _, region, *_ = query["X-Amz-Credential"][0].split("/")
    assert (key, region) == ("MADEUPKEY", "eu-west-1")
    assert time.time() < expiry_s <= time.time() + int(query["X-Amz-Expires"][0])


def test_aws_without_its_extra_says_so(aws, monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(DensiflowError, match="extra `aws`"):
        client_config(aws)
