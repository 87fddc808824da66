"""Order, retries and giving up, against a stand-in receiver and a clock that jumps."""

import asyncio
import itertools
import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest
import yaml

from densiflow.config.settings import Settings
from densiflow.errors import DensiflowError
from densiflow.local.kafka import free_port
from densiflow.webhook.courier import Courier
from densiflow.webhook.notices import DELIVERING, STARTING, Notices
from densiflow.webhook.receiver import Receiver
from testkit.receivers import StandIn, alertmanager
from testkit.workers import wait_for
from tests.support.records import alert, renamed


class Hurried:
    def __init__(self):
        self.monotonic = itertools.count(0, 20).__next__


def read(alerts, start=0, note=DELIVERING):
    notices = Notices({0: (start, note)})
    for record in {one.sensor: one for one in alerts[:start] if one}.values():
        if record.state == "firing":
            notices.add_firing(0, record, msgspec.json.encode(record))
    for offset, record in enumerate(alerts[start:], start):
        notices.add(0, offset, record and msgspec.json.encode(record))
    notices.reach_end(0, len(alerts))
    return notices


def deliver(notices, url, steps=60, owns=True, **settings):
    async def run():
        receiver = Receiver(Settings(**{"webhook": url, "webhook_format": "json"} | settings))
        courier = Courier(notices, receiver, Hurried(), lambda: asyncio.sleep(0, owns))
        for _ in range(steps):
            await courier.step()
        await receiver.close()

    asyncio.run(run())


def numbered(count, sensors=1):
    """Each sensor fires and resolves in turn."""
    states = ("firing", "resolved")
    return [alert(f"s{i % sensors}", state=states[i // sensors % 2], reason=str(i)) for i in range(count)]


def sensors_in(postables):
    return {one["labels"]["sensor"] for one in postables}


def reasons(receiver):
    return [int(body["reason"]) for body in receiver.taken]


def test_a_first_start_owes_only_what_is_still_firing_and_a_later_one_nothing_old():
    past = [alert("old"), alert("on"), alert("old", state="resolved"), None, alert("new")]
    first = read(past, 4, STARTING)
    assert [notice.alert.sensor for notice in first.owed] == ["new", "on"]
    for _ in range(2):
        assert first.positions() == {0: (4, STARTING)}
        first.settle(list(first.owed)[:1], delivered=True)
    assert first.positions() == {0: (5, DELIVERING)}
    later = read(past, 4)
    assert [notice.alert.sensor for notice in (*later.owed, *later.firing())] == ["new", "on"]


def test_an_alert_that_fired_since_a_first_start_is_owed_once():
    notices, record = Notices({0: (7, STARTING)}), alert("new")
    notices.add_firing(0, record, text := msgspec.json.encode(record))
    notices.add(0, 7, text)
    notices.reach_end(0, 8)
    assert [notice.offset for notice in notices.owed] == [7]


@pytest.mark.parametrize("status", [400, 401, 500, 503])
@pytest.mark.parametrize("failures", [1, 2, 3, 4, 25])
def test_an_outage_loses_nothing_and_keeps_each_sensor_in_order(status, failures):
    answers = itertools.chain([status] * failures, itertools.repeat(200))
    with StandIn(lambda _: next(answers)) as receiver:
        deliver(notices := read(numbered(6, sensors=2)), receiver.url)
    assert sorted(reasons(receiver), key=lambda number: number % 2) == [0, 2, 4, 1, 3, 5]
    assert notices.positions() == {0: (6, DELIVERING)}


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503])
def test_a_receiver_that_takes_a_request_now_and_then_loses_nothing(status):
    answers = itertools.cycle([status] * 11 + [200])
    with StandIn(lambda _: next(answers)) as receiver:
        deliver(read(numbered(5, sensors=5)), receiver.url)
    assert sorted(reasons(receiver)) == list(range(5))


@pytest.mark.parametrize("refused", [{0}, {2}, {0, 2}])
def test_records_that_are_always_refused_are_given_up(refused, caplog):
    with StandIn(lambda body: 400 if int(body["reason"]) in refused else 200) as receiver:
        deliver(notices := read(numbered(6, sensors=3)), receiver.url)
    assert sorted(reasons(receiver)) == [number for number in range(6) if number not in refused]
    assert caplog.text.count("giving up") == len(refused)
    assert notices.positions() == {0: (6, DELIVERING)}


def test_a_record_that_always_fails_is_kept_and_holds_up_only_its_sensor():
    with StandIn(lambda body: 500 if body["reason"] == "1" else 200) as receiver:
        deliver(notices := read(numbered(6, sensors=3)), receiver.url)
    assert reasons(receiver) == [0, 2, 3, 5]
    assert notices.positions() == {0: (1, DELIVERING)}


def test_a_refused_batch_loses_only_the_record_at_fault():
    with StandIn(lambda body: 400 if "s1" in sensors_in(body) else 200) as receiver:
        deliver(notices := read(numbered(4, sensors=4)), receiver.url, webhook_format="alertmanager")
    assert sensors_in(itertools.chain(*receiver.taken)) == {"s0", "s2", "s3"}
    assert notices.positions() == {0: (4, DELIVERING)}


def test_news_goes_ahead_of_repeats_and_what_it_resolves_is_not_repeated():
    notices = read(numbered(320, sensors=320), start=320)

    def publish_during_the_first_request(_):
        if not receiver.taken:
            for offset, record in enumerate([alert("new"), alert("s319", state="resolved")], 320):
                notices.add(0, offset, msgspec.json.encode(record))
        return 200

    with StandIn(publish_during_the_first_request) as receiver:
        deliver(notices, receiver.url, steps=5, webhook_format="alertmanager")
    first, news, *rest = receiver.taken
    assert sensors_in(news) == {"new", "s319"}
    assert sensors_in(itertools.chain(first, *rest)) == {f"s{i}" for i in range(319)}


@pytest.mark.alertmanager
def test_alertmanager_tells_of_alerts_that_ended_before_they_could_be_sent(tmp_path):
    ended = [renamed(one, one.sensor, id=str(i // 4)) for i, one in enumerate(numbered(8, sensors=2))]
    port = free_port()
    with StandIn() as paged, alertmanager(tmp_path, port, paged.url) as shown:
        deliver(read(ended), f"http://127.0.0.1:{port}", webhook_format="alertmanager")
        wait_for(lambda: sum(body["status"] == "firing" for body in paged.taken) == 4, "the notifications")
        for one in shown():
            left = datetime.fromisoformat(one["endsAt"]) - datetime.now(UTC)
            assert timedelta(0) < left <= timedelta(minutes=6) and "resolution" in one["annotations"]


def test_nothing_is_given_up_while_everything_is_refused():
    with StandIn(lambda _: 400) as receiver:
        deliver(notices := read(numbered(3, sensors=3)), receiver.url)
    assert notices.positions() == {0: (0, DELIVERING)}


def test_a_former_owner_sends_nothing():
    with StandIn() as receiver:
        deliver(read(numbered(3)), receiver.url, owns=False)
    assert receiver.requests == []


def test_the_token_goes_to_the_url_alone_and_no_secret_to_the_log(caplog):
    caplog.set_level(logging.DEBUG)
    with StandIn(lambda _: 307) as receiver:
        deliver(read(numbered(1)), f"{receiver.url}/secret?key=secret", 1, webhook_token="secret\n")
        deliver(read(numbered(1)), receiver.url.replace("http://", "https://me:secret@"), 1)
    assert receiver.requests == [("/secret?key=secret", "Bearer secret")]
    deliver(read(numbered(1)), f"http://me:secret@127.0.0.1:{free_port()}/secret", 1)
    assert all(cause in caplog.text for cause in ("HTTP 307", "TLS failed", "Connection refused"))
    assert "secret" not in caplog.text


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("secret", None),
        ("http://localhost:secret", None),
        ("http://me:secret@localhost", "a"),
        ("http://localhost", "a\nsecret"),
    ],
)
def test_wrong_settings_are_named_without_their_values(url, token):
    with pytest.raises(DensiflowError, match="webhook") as error:
        Receiver(Settings(webhook=url, webhook_token=token))
    assert "secret" not in str(error.value)


def test_a_notice_links_to_its_sensor_on_the_page():
    with StandIn() as receiver:
        deliver(read([alert("a/b #&é")]), receiver.url, steps=1, page_url="https://example.com/plant/")
    assert [one["link"] for one in receiver.taken] == ["https://example.com/plant/#sensor=a%2Fb+%23%26%C3%A9"]


@pytest.mark.alertmanager
def test_on_the_shipped_route_each_assets_alerts_are_one_notification(tmp_path):
    route = yaml.safe_load((Path(__file__).parents[2] / "deploy/alertmanager/alertmanager.yml").read_text())[
        "route"
    ]
    route["routes"][0]["group_wait"] = "1s"
    counts, port = {"m1": 100, "m2": 1}, free_port()
    alerts = [alert(f"{m}/q{i}", group=f"g/q{i}") for m, count in counts.items() for i in range(count)]
    with StandIn() as paged, alertmanager(tmp_path, port, paged.url, route):
        options = {"webhook_format": "alertmanager", "page_url": "http://page/"}
        deliver(read(alerts), f"http://127.0.0.1:{port}", steps=4, **options)
        wait_for(lambda: len(paged.taken) >= len(counts))
    assert {one["groupLabels"]["asset"]: len(one["alerts"]) for one in paged.taken} == counts
    assert "http://page/#sensor=m2%2Fq0" in {one["alerts"][0]["generatorURL"] for one in paged.taken}
