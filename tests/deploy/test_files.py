"""That the files in deploy/ agree with each other and with the code. No container engine is needed."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from densiflow.cli.main import app
from densiflow.config.settings import load_settings
from densiflow.monitoring import catalogue

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
KUSTOMIZATION = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())
RESOURCES = [
    resource
    for name in KUSTOMIZATION["resources"]
    for resource in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
]
PODS = {r["metadata"]["name"]: r["spec"]["template"] for r in RESOURCES if r["kind"] == "Deployment"}
WORKER_PORT = int(re.search(r"DENSIFLOW_HTTP=0\.0\.0\.0:(\d+)", DOCKERFILE)[1])


@pytest.mark.parametrize("file", ["densiflow.toml", "kubernetes/densiflow.toml"])
def test_the_settings_load(file):
    assert load_settings(DEPLOY / file).topics() == ["sensors.readings"]


@pytest.mark.parametrize(
    "arguments",
    [SERVICES[name]["command"] for name in ("worker", "view")]
    + [pod["spec"]["containers"][0]["args"] for pod in PODS.values()],
)
def test_the_containers_commands_parse(arguments):
    context = get_command(app).commands[arguments[0]].make_context("densiflow", arguments[1:])
    assert str(context.params["config"]) == "/etc/densiflow/densiflow.toml"


def test_the_image_copies_files_that_exist_and_does_not_run_as_root():
    allowed = re.findall(r"^!/(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = " ".join(re.findall(r"^COPY (?!--)(.+) \S+$", DOCKERFILE, re.MULTILINE)).split()
    assert sorted(copied) == sorted(allowed)
    assert [name for name in copied if not (ROOT / name).exists()] == []
    user = int(re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE)[-1])
    assert user > 0
    assert {pod["spec"]["securityContext"]["runAsUser"] for pod in PODS.values()} == {user}


def test_the_image_has_every_extra_but_the_local_broker_and_is_tagged_with_the_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.search(r"pip install .* '\.\[(.+)\]'", DOCKERFILE)[1].split(",")
    assert set(extras) == project["optional-dependencies"].keys() - {"local-kafka"}
    assert KUSTOMIZATION["images"][0]["newTag"] == project["version"]


def test_no_pod_may_connect_to_the_page():
    [policy] = [resource["spec"] for resource in RESOURCES if resource["kind"] == "NetworkPolicy"]
    view = PODS["densiflow-view"]["metadata"]["labels"]
    assert policy == {"podSelector": {"matchLabels": view}, "policyTypes": ["Ingress"]}


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert {port.split(":")[0] for port in ports} == {"127.0.0.1"}
    mounts = [mount.split(":")[0] for service in SERVICES.values() for mount in service.get("volumes", [])]
    assert [path for path in mounts if path.startswith(".") and not (DEPLOY / path).exists()] == []


def test_compose_services_find_each_other():
    kafka = SERVICES["kafka"]["environment"]
    assert (
        f"://{SERVICES['worker']['environment']['DENSIFLOW_BROKER']}" in kafka["KAFKA_ADVERTISED_LISTENERS"]
    )
    assert kafka["KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR"] == 1
    [job] = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    assert [(found["names"], found["port"]) for found in job["dns_sd_configs"]] == [(["worker"], WORKER_PORT)]


def test_with_the_webhook_prometheus_sends_no_sensors_alert_a_second_time():
    prometheus = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    [target] = prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"]
    assert load_settings(DEPLOY / "densiflow.toml").webhook.get_secret_value() == f"http://{target}"
    assert target.partition(":")[0] in SERVICES
    loaded = "".join((DEPLOY / "prometheus" / name).read_text() for name in prometheus["rule_files"])
    assert "densiflow_healthy" in loaded and catalogue.ALERT.name not in loaded


def test_pods_have_probes_and_resources_and_are_selected():
    for pod in PODS.values():
        [container] = pod["spec"]["containers"]
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()
        assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
        assert container["resources"].keys() == {"requests", "limits"}
    [worker] = PODS["densiflow-worker"]["spec"]["containers"]
    assert worker["ports"][0]["containerPort"] == WORKER_PORT
    assert [worker[f"{kind}Probe"]["httpGet"]["path"] for kind in ("liveness", "readiness")] == [
        "/healthz",
        "/readyz",
    ]
    for resource in RESOURCES:
        selector = resource["spec"]["podSelector" if resource["kind"] == "NetworkPolicy" else "selector"]
        assert (
            selector.get("matchLabels", selector) == PODS[resource["metadata"]["name"]]["metadata"]["labels"]
        )


def test_dashboards_and_rules_use_every_metric_and_no_other():
    files = [*(DEPLOY / "grafana/dashboards").glob("*.json"), *(DEPLOY / "prometheus").glob("*rules.yml")]
    used = re.findall(r"densiflow_\w+", "".join(file.read_text() for file in files))
    assert {re.sub("_(bucket|sum|count)$", "", name) for name in used} == {m.name for m in catalogue.METRICS}


@pytest.mark.parametrize("name", ["fleet", "sensor", "workers"])
def test_panels_do_not_overlap_and_use_only_defined_variables(name):
    text = (DEPLOY / f"grafana/dashboards/{name}.json").read_text()
    dashboard = json.loads(text)
    boxes = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert len(cells) == len(set(cells))
    defined = {variable["name"] for variable in dashboard["templating"]["list"]}
    assert set(re.findall(r"\$\{?([a-z]+)", text)) == defined
