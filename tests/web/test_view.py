import json
import re
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import msgspec
import numpy as np
import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect
from typer.testing import CliRunner

from densiflow.cli.main import app as command
from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.kafka.clients import connect
from densiflow.kafka.firing import list_earlier_alerts
from densiflow.kafka.setup import ensure_topics
from densiflow.local.kafka import LocalKafka
from densiflow.models.records import OUTPUTS, key_of
from densiflow.web.follower import FOLLOWED, Follower
from densiflow.web.live import serve_page
from testkit.topics import create_topic, delete_topic, send, wait_for_totals
from testkit.workers import wait_for
from tests.support.browsing import opened
from tests.support.forks import ForkedWorker
from tests.support.records import START, Z, alert, density, renamed, similarity, small_fleet


def create_outputs(broker, app):
    for output in FOLLOWED:
        create_topic(broker, f"{app}.{output}")


def publish(broker, app, records):
    records = list(records)
    for output in FOLLOWED:
        kind = OUTPUTS[output]
        if messages := [(key_of(one), msgspec.json.encode(one)) for one in records if type(one) is kind]:
            send(broker, f"{app}.{output}", messages)


@contextmanager
def view(broker, app):
    command = [sys.executable, "-m", "densiflow", "view", "--broker", broker, "--app", app]
    with subprocess.Popen([*command, "--http", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(word for word in process.stdout.readline().split() if "://" in word)
        finally:
            process.kill()


@pytest.mark.browser
def test_the_page_follows_the_topics(browser, broker, unique):
    app = unique("view")
    with view(broker, app) as (process, url), opened(browser, url) as page:
        expect(page.locator("#connection")).to_contain_text(f"Waiting for a worker to create {app}.density")
        create_outputs(broker, app)
        publish(broker, app, small_fleet())
        expect(page.locator("#groups")).to_contain_text("1 like no other")
        expect(page.locator("#incidents td:first-child")).to_have_text(["pump-4"])
        page.click("#alerting a")
        expect(page.locator("#sensor .chart > svg")).to_have_count(4)
        page.click("#home")

        page.fill("#search", "r")
        odd = "r/1 #?&%+é<b>"
        publish(broker, app, [alert("pump-4", state="resolved", at=2000), density(odd), alert(odd, "stuck")])
        expect(page.locator("#alerting a")).to_have_text(odd)
        page.click("#alerting a")
        expect(page.locator("#name")).to_have_text(odd)
        expect(page.locator("#figures")).to_contain_text("2,000")
        expect(page.locator("#search")).to_have_value("r")

        page.click('.row[data-sensor="rain"]')
        send(broker, f"{app}.density", [("junk", b"{not json"), ("rain", None)])
        expect(page.locator("#empty")).to_contain_text("no sensor called “rain”")

        process.terminate()
        assert process.wait(20) == 0
        expect(page.locator("#connection")).to_contain_text("out of date")


@pytest.mark.browser
def test_incidents_and_mutes_are_shown_and_listed(browser, broker, unique):
    def mute(*words):
        words = ["mute", *words, "--broker", broker, "--app", app]
        return CliRunner().invoke(command, words, catch_exceptions=False).stdout

    create_outputs(broker, app := unique("view"))
    create_topic(broker, f"{app}-commands", 1)
    names = {quantity: (f"<b>m/{quantity}", f"g/{quantity}") for quantity in ("temp", "amps")}
    publish(broker, app, [density(sensor, group=group) for sensor, group in names.values()])
    publish(
        broker, app, [alert(sensor, group=group, at=at) for at, (sensor, group) in enumerate(names.values())]
    )
    assert mute("--list") == "Nothing is muted.\n"
    send(broker, f"{app}-commands", [b"junk", b'{"command": "mute", "pattern": "*", "start": 1, "until": 2}'])
    for words in (["*/amps", "--for", "2h"], ["*/temp"], ["typo"], ["*/temp", "--lift"]):
        mute(*words)
    assert [line.split()[-1] for line in mute("--list").splitlines()] == ["typo", "*/amps"]
    with (
        Follower(Settings(broker=broker, app=app)) as follower,
        serve_page(follower, "127.0.0.1:0") as url,
        opened(browser, url) as page,
    ):
        expect(page.locator("#incidents a")).to_have_text(["<b>m/temp", "<b>m/amps"])
        expect(page.locator("#incidents td:first-child")).to_have_text(["<b>m"])
        expect(page.locator("#mutes td:not(:nth-child(2))")).to_have_text(["typo", "0", "*/amps", "1"])
        page.fill("#search", "muted")
        page.press("#search", "Enter")
        expect(page.locator("#name")).to_have_text("<b>m/amps")
        expect(page.locator("#about")).to_contain_text("muted until")
        mute("*/amps", "--lift")
        expect(page.locator("#about")).not_to_contain_text("muted")


def test_a_long_backlog_gives_the_newest_of_every_sensor_and_nothing_aborted(broker, unique):
    app = unique("view")
    create_outputs(broker, app)
    publish(broker, app, [density("quiet", [1.0]), density("quiet", [2.0]), density("gone"), alert("quiet")])
    publish(broker, app, (density(f"busy-{i}", [at], at=at) for at in range(50) for i in range(8)))
    send(broker, f"{app}.density", [("gone", None)])
    producer = Producer({"bootstrap.servers": broker, "transactional.id": app})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(f"{app}.density", msgspec.json.encode(density("aborted")), "aborted")
    producer.flush(60)
    producer.abort_transaction(60)

    with Follower(Settings(broker=broker, app=app), recent=40) as follower:
        wait_for(lambda: not follower.behind)
    rows = follower.store.rows()
    assert {row.sensor: row.spread[2] for row in rows} == {"quiet": 2, **{f"busy-{i}": 49 for i in range(8)}}
    assert rows[0].firing == ("peer",)


def test_old_alerts_are_not_read_and_an_old_one_that_still_fires_is_shown(broker, unique):
    settings = Settings(broker=broker, app=unique("view"), topic=unique("in"), partitions=1)
    ensure_topics(admin := connect(settings), settings)
    ended = [alert(f"s{i}", state=state) for i in range(500) for state in ("firing", "resolved")]
    publish(broker, settings.app, [alert("lasting"), *ended, alert("new")])
    list_earlier_alerts(admin, settings)
    read = []
    with Follower(settings, read.append, recent=41) as follower:
        wait_for(lambda: not follower.behind)
    assert len(read) == 41
    assert {row.sensor: row.alerts for row in follower.store.rows() if row.firing} == {"lasting": 1, "new": 1}


def test_only_known_host_names_are_answered():
    with serve_page(Follower(Settings()), "127.0.0.1:0", ["Plant.Example"]) as url:

        def get(host):
            with urllib.request.urlopen(
                urllib.request.Request(f"{url}/api/fleet", headers={"Host": host})
            ) as r:
                return json.load(r)["rows"]

        for host in ("localhost:8322", "127.0.0.1", "[::1]:80", "plant.example"):
            assert get(host) == []
        for host in ("other.example", "127.0.0.1.other.example", "localhost.other.example:8322"):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                get(host)


def test_a_taken_port_is_one_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with (
            pytest.raises(DensiflowError, match=f"{address}.*in use"),
            serve_page(Follower(Settings()), address),
        ):
            pass


def get(url):
    try:
        with urllib.request.urlopen(url) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def test_the_api_says_what_is_wrong_by_its_status(broker, unique):
    app = unique("view")
    follower = Follower(Settings(broker=broker, app=app))
    with serve_page(follower, "127.0.0.1:0") as url, follower:
        assert get(f"{url}/api/status")[0] == get(f"{url}/api/sensor?sensor=a")[0] == 503
        create_outputs(broker, app)
        publish(broker, app, [density("a")])
        wait_for(lambda: get(f"{url}/api/sensor?sensor=b")[0] == 404)
        wait_for(lambda: get(f"{url}/api/sensor?sensor=a")[0] == 200)
        fleet = get(f"{url}/api/fleet")[1]
        assert dict(zip(fleet["columns"], *fleet["rows"], strict=True))["group"] == "pumps"
        codes = {
            "sensor": 400,
            "matrix": 400,
            "group?group=fans": 404,
            "history?sensor=a": 404,
            "span?sensor=a&from=soon": 400,
            "span?sensor=a&from=2&to=1": 400,
            "matrix?group=fans": 404,
            "nothing": 404,
        }
        for path, code in codes.items():
            status, document = get(f"{url}/api/{path}")
            assert (status, list(document)) == (code, ["error"]), path


@pytest.mark.browser
def test_a_refresh_keeps_the_selection_and_the_focus(browser, broker, unique):
    app = unique("view")
    create_outputs(broker, app)
    publish(broker, app, small_fleet())

    def change(level):
        peers = {"pump-2": level, "pump-6": level}
        publish(broker, app, [density("pump-4", Z + level, at=2000), similarity("pump-4", peers)])

    with view(broker, app) as (_, url), opened(browser, f"{url}#sensor=pump-4") as page:
        page.locator("#neighbours a", has_text="pump-6").focus()
        change(50)
        expect(page.locator("#neighbours")).to_contain_text("50.0")
        assert page.evaluate("document.activeElement.textContent") == "pump-6"

        page.locator("#figures dd").first.select_text()
        selected = page.evaluate("String(getSelection())")
        change(70)
        expect(page.locator("#neighbours")).to_contain_text("70.0")
        expect(page.locator("#held")).to_be_visible()
        assert page.evaluate("String(getSelection())") == selected != ""
        page.click("#search")
        expect(page.locator("#figures dd").first).not_to_have_text(selected)

        page.click("#home")
        page.locator("#alerting a").focus()
        page.evaluate("getSelection().selectAllChildren($('main'))")
        publish(broker, app, [alert("pump-4", state="resolved", at=2000), alert("pump-1", at=2000)])
        expect(page.locator("#alerting a")).to_have_text(["pump-1"])
        expect(page.locator(".ranking a")).to_have_count(0)
        page.click("#search")
        publish(broker, app, [renamed(similarity("pump-2", {}), "pump-2", gap=-2.0, ratio=0.9)])
        expect(page.locator(".ranking li")).to_have_text(["pump-2−2.00−10.0%"])


@pytest.mark.browser
def test_a_dead_worker_is_not_called_live(browser, broker, unique):
    app, topic = unique("view"), unique("readings")
    worker = ForkedWorker(broker, app, "--topic", topic, group_timeout="2s")
    with worker, view(broker, app) as (_, url), opened(browser, url) as page:
        worker.ready()
        send(broker, topic, [("a", b'{"sensor": "a", "value": 1}')])
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#summary")).to_contain_text("none alerting")
        assert get(f"{url}/api/status")[1]["workers"] == 1
        worker.kill()
        warning = rf"No worker of {app} is running. .* the newest result is \d+ s old"
        expect(page.locator("#connection")).to_have_text(re.compile(warning), timeout=20_000)
        expect(page.locator("#summary")).not_to_contain_text("none alerting")
        assert get(f"{url}/api/status")[0] == 503


@pytest.mark.kafka
@pytest.mark.browser
def test_a_frozen_broker_is_named_and_a_new_one_starts_the_page_afresh(browser):
    with LocalKafka() as kafka, view(kafka.address, "app") as (_, url), opened(browser, url) as page:
        create_outputs(kafka.address, "app")
        publish(kafka.address, "app", [density("old"), alert("old")])
        expect(page.locator("#summary")).to_contain_text("1 alerting")
        kafka.send_signal(signal.SIGSTOP)
        expect(page.locator("#connection")).to_have_text(
            re.compile("Cannot read Kafka.* s old"), timeout=20_000
        )

        kafka.kill()
        kafka.start()
        publish(kafka.address, "app", [density("later")])
        expect(page.locator(".row .name")).to_have_text(["old", "later"])

        kafka.kill()
        with LocalKafka(kafka.port):
            create_outputs(kafka.address, "app")
            publish(kafka.address, "app", [density("new")])
            expect(page.locator(".row .name")).to_have_text(["new"])
            expect(page.locator("#summary")).not_to_contain_text("1 alerting")


def test_liveness_does_not_depend_on_kafka():
    """The manifest of release 0.1 probes the second path."""
    with serve_page(Follower(Settings()), "127.0.0.1:0") as url:
        for path in ("healthz", "api/sensor"):
            probe = urllib.request.Request(f"{url}/{path}", headers={"User-Agent": "kube-probe/1.31"})
            with urllib.request.urlopen(probe) as response:
                assert response.status == 200


@pytest.mark.browser
def test_the_past_outlasts_the_snapshots_and_a_span_is_laid_over_the_present(browser, broker, unique):
    """The level rises by 10 an hour. Only the newest snapshot is left, as after compaction."""
    app, topic, steps = unique("view"), unique("readings"), np.arange(12 * 120)
    values = 10 * (steps // 120) + Z[steps]
    with ForkedWorker(broker, app, "--topic", topic) as worker:
        worker.ready()
        send(
            broker,
            topic,
            [{"sensor": "a", "value": values[i].item(), "time": START + 30 * i} for i in steps.tolist()],
        )
        newest = wait_for_totals(broker, app, {"a": len(steps)})["a"]
    delete_topic(broker, f"{app}.density")
    create_topic(broker, f"{app}.density")
    send(broker, f"{app}.density", [newest])

    span = "sensor=a&from=2026-01-01T02:00:00Z&to=2026-01-01T04:00:00Z"
    with view(broker, app) as (_, url), opened(browser, f"{url}#{span}") as page:
        expect(page.locator("#now .note")).to_contain_text("02:00:00 to 2026-01-01 04:00:00240 readings")
        masses = page.evaluate("cellMasses(past.of(shown.sensor, address()).earlier.shape, [15, 35], 2)")
        assert masses == pytest.approx([0.5, 0.5], abs=0.01)
        expect(page.locator("#past svg")).to_be_visible()
        medians = page.evaluate("past.of(shown.sensor, {}).withPast.frames.map((frame) => frame.median)")
        assert medians == pytest.approx(10 * np.arange(12), abs=0.5)
        middles = page.evaluate("past.of(shown.sensor, {}).withPast.frames.map((frame) => frame.at / 1000)")
        assert middles == pytest.approx(START + 3600 * (np.arange(12) + 0.5), abs=30, rel=0)
        expect(page.locator("#now .note")).to_contain_text(f"mean {values[240:480].mean():.1f}")
        assert [window["count"] for window in get(f"{url}/api/history?{span}")[1]] == [120, 120]
        assert get(f"{url}/api/span?{span}")[1]["mean"] == pytest.approx(values[240:480].mean())
