"""The rules and the dashboards, against a real Prometheus that scrapes a real worker."""

import json
import math
import re
import shutil
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml

from densiflow.clock import Clock
from densiflow.config.settings import Settings
from densiflow.demo import plant
from densiflow.kafka import sending
from densiflow.local.kafka import free_port
from densiflow.monitoring.health import Health
from densiflow.monitoring.http_port import serve
from densiflow.monitoring.metrics import Metrics
from testkit.encoded import observe
from testkit.groups import rank_error
from testkit.topics import send
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker
from tests.support.records import Z, density

pytestmark = pytest.mark.prometheus

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = "rules.yml", "sensor-rules.yml"
ALL = ".*"
"""A variable's value for all its choices, which Grafana does not escape."""


def tool(name):
    path = shutil.which(name)
    assert path, f"this test needs {name} on PATH"
    return path


def promtool(*arguments, **options):
    done = subprocess.run([tool("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(folder, target):
    """On deploy/'s settings, sped up, with `target` in place of discovery. Gives a function for its API."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in RULES]
    del config["alerting"]
    del config["scrape_configs"][0]["dns_sd_configs"]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **query):
        with urllib.request.urlopen(
            f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        ) as answer:
            return json.load(answer)["data"]

    def answers():
        assert server.poll() is None
        try:
            return ask("query", query="up")["result"]
        except OSError:
            return None

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen([tool("prometheus"), *flags, "--log.level=warn"], cwd=folder) as server:
        try:
            wait_for(answers, "the first scrape")
            yield ask
        finally:
            server.kill()


@contextmanager
def plant_running(settings):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(sending.send, plant.in_real_time(stop), settings, settings.app, stop=stop)
        try:
            yield
        finally:
            stop.set()
            sent.result()


def filled(query, values):
    """As Grafana does it: the `regex` format escapes these characters, and no quote."""

    def value(found):
        text = values[found[1] or found[2]]
        return text if found[1] or text == ALL else re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", text)

    return re.sub(r"\$(\w+)|\$\{(\w+):regex\}", value, query)


def dashboard_of(name):
    return json.loads((DEPLOY / f"grafana/dashboards/{name}.json").read_text())


def queries_without_data(ask, dashboard):
    """Fill the variables as Grafana would, then put each panel's queries."""
    values = {"__rate_interval": "2m"}
    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            if not (choices := ask(f"label/{label}/values", **{"match[]": filled(selector, values)})):
                yield variable["query"]
                return
            chosen = plant.FAULTY if plant.FAULTY in choices else choices[0]
            values[variable["name"]] = variable.get("allValue", chosen)
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            query, now = filled(target["expr"], values), time.time()
            if target.get("instant"):
                points = [series["value"] for series in ask("query", query=query)["result"]]
            else:
                result = ask("query_range", query=query, start=now - 60, end=now, step=2)["result"]
                points = [point for series in result for point in series["values"]]
            if not any(math.isfinite(float(value)) for _, value in points):
                yield query


def test_promtool_passes_the_settings_and_the_tests_of_every_rule():
    folder = DEPLOY / "prometheus"
    promtool("check", "config", folder / "prometheus.yml")
    promtool("test", "rules", folder / "rules.test.yml")
    tested = set(re.findall(r"alertname: (\w+)", (folder / "rules.test.yml").read_text()))
    assert tested == set(
        re.findall(r"- alert: (\w+)", "".join((folder / name).read_text() for name in RULES))
    )


@pytest.mark.timeout(600)
def test_every_dashboard_query_returns_data_and_the_faulty_sensor_fires(broker, unique, tmp_path):
    app = unique("dashboards")
    dashboards = [json.loads(file.read_text()) for file in (DEPLOY / "grafana/dashboards").glob("*.json")]
    assert len(dashboards) == 3
    with (
        ForkedWorker(broker, app, "--topic", app, "--limits", "..1e9", **plant.WINDOW) as worker,
        prometheus(tmp_path, worker.ready().http) as ask,
        plant_running(Settings(broker=broker, app=app)),
    ):
        send(broker, app, [b"not a reading"])
        firing = wait_for(lambda: [a for a in ask("alerts")["alerts"] if a["state"] == "firing"], "an alert")
        found = {(alert["labels"]["alertname"], alert["labels"].get("sensor")) for alert in firing}
        assert found == {("DensiflowSensorChanged", plant.FAULTY)}
        assert {alert["labels"]["asset"] for alert in firing} == {plant.FAULTY}

        def empty():
            return [query for dashboard in dashboards for query in queries_without_data(ask, dashboard)]

        wait_for(lambda: not empty(), lambda: f"data for {empty()}")
        exposed = worker.get("/metrics")[1]
        assert "densiflow_sensor_distribution_bucket{" in exposed
        promtool("check", "metrics", input=exposed)

        rng, now = np.random.default_rng(0), time.time()
        series = [rng.lognormal(0, 0.3, 20 + 5 * i) * 10 ** rng.uniform(3, 6) for i in range(40)]
        send(
            broker,
            app,
            [
                {"sensor": f"meter-{i}", "group": "meters", "value": value, "time": now + k / 1000}
                for i, values in enumerate(series)
                for k, value in enumerate(values.tolist())
            ],
        )

        def error():
            found = ask("query", query='densiflow_group_quantile{group="meters"}')["result"]
            errors = [rank_error(series, float(one["metric"]["q"]), float(one["value"][1])) for one in found]
            return max(errors) if len(errors) == 7 else math.inf

        wait_for(lambda: error() < 0.01, lambda: f"the group's quantiles, which are {error()} off")
        print(f"the group's quantiles are within {error():.4f} in rank")


def test_the_heatmap_has_the_density_on_both_sides_of_a_change_of_buckets_whatever_the_name(tmp_path):
    metrics, names = Metrics(Settings()), ["6\" pipe's \\ (a|b).*", "`} or {`"]
    (panel,) = [panel for panel in dashboard_of("sensor")["panels"] if panel["type"] == "heatmap"]
    phases = []
    with prometheus(tmp_path, serve("127.0.0.1:0", metrics.registry, Health(60, Clock()))) as ask:
        for samples in (1000 + 100 * Z, 1000 + Z):
            for name in names:
                observe(metrics, 0, density(name, samples))
            began = time.time()
            wait_for(lambda began=began: ask("query", query=f"timestamp(up) > {began}")["result"], "a scrape")
            phases.append((time.time(), samples))
        labels = ask("label/sensor/values")
        assert len(labels) == 2 and names[0] in labels
        for label, (at, samples) in product(labels, phases):
            query = filled(panel["targets"][0]["expr"], {"job": "densiflow", "sensor": label})
            points = ask("query", query=query, time=at)["result"]
            errors = [
                rank_error([samples], float(one["metric"]["q"]), float(one["value"][1])) for one in points
            ]
            assert len(errors) == 50 and max(errors) < 0.02
