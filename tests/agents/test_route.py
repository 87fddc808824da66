"""Other formats than the default, through a real worker on real Kafka."""

import time

import pytest
from confluent_kafka import TopicPartition

from densiflow.config.settings import load_settings
from densiflow.errors import TemporaryError
from densiflow.formats.codecs.births import HOLD_S
from densiflow.formats.messages.decoder import Decoder
from densiflow.models.readings import Origin
from densiflow.runtime.birth_log import BirthLog
from testkit.messages import message, reasons, sample
from testkit.topics import admin_client, create_topic, records, send, wait_for_totals
from testkit.traffic import field, sparkplug
from testkit.workers import wait_for
from tests.support.forks import ForkedWorker

SETTINGS = """
registry_url = "{registry}"
sensor = "tags.probe"

[[sources]]
topic = "{app}_telegraf"
each = "metrics"
value = {{ json = "fields.temp_c" }}
time = "timestamp"

[[sources]]
topic = "{app}_influx"
format = "influx"
value = {{ influx = "fields.temp_c" }}
time = "@record_time"

[[sources]]
topic = "{app}_avro"
format = "avro"
sensor = "probe"
value = {{ avro = "temp_c" }}
time = "ts"
period = 3
"""


def test_three_formats_and_a_registry_outage(broker, unique, registry, tmp_path):
    app = unique("app")
    (tmp_path / "s.toml").write_text(SETTINGS.format(app=app, registry=registry.url))
    samples = {"telegraf": "telegraf_batch.json", "influx": "influx.lp", "avro": "confluent_avro.bin"}
    for topic, name in samples.items():
        create_topic(broker, f"{app}_{topic}")
        send(broker, f"{app}_{topic}", [(sample(name).key, sample(name).value)] * 5)
    send(broker, f"{app}_avro", [b"\0\0\0\0\7unknown"])
    registry.status = 503
    with ForkedWorker(broker, app, "-c", tmp_path / "s.toml", max_skew="3s") as worker:
        worker.ready()
        wait_for(lambda: "HTTP 503" in worker.log, "the outage to be logged", timeout_s=60)
        wait_for_totals(broker, app, {"p7/json": 5, "p7/influx": 5})
        assert worker.metric("densiflow_stuck_partitions") >= 1 and "for max_skew" in worker.log
        registry.status = None
        means = {"p7/json": 3.62, "p8/json": 4.05, "p7/influx": 3.62, "p8/influx": -0.15, "p7/avro": 0.62}
        snapshots = wait_for_totals(broker, app, dict.fromkeys(means, 5))
        rejected = wait_for(lambda: records(broker, f"{app}.rejected"))
    assert {sensor: round(snapshots[sensor]["mean"], 6) for sensor in means} == means
    assert [record["reason"] for record in rejected] == ["unknown_schema"]


def aliased(value):
    return sparkplug("DDATA", int(time.time()), field(2, 1) + field(13, value))


def test_sparkplug_aliases_cross_partitions_and_outlast_their_birth(broker, unique):
    app, topic = unique("app"), unique("in")
    create_topic(broker, topic)
    birth = sparkplug("DBIRTH", int(time.time()), field(1, b"temp") + field(2, 1) + field(13, 1.0))
    send(broker, topic, [aliased(2.0)], 0)
    with ForkedWorker(broker, app, "--topic", topic, "--format", "sparkplug") as worker:
        worker.ready()
        wait_for(lambda: "whose birth has not come" in worker.log, "the data to be held")
        send(broker, topic, [birth], 1)
        wait_for_totals(broker, app, {"g/n/d/temp": 2})
        assert worker.stop() == 0
    admin = admin_client(broker)
    for answer in admin.delete_records([TopicPartition(topic, 1, 1)]).values():
        answer.result()
    send(broker, topic, [aliased(6.0)], 0)
    with ForkedWorker(broker, app, "--topic", topic, "--format", "sparkplug") as worker:
        worker.ready()
        assert wait_for_totals(broker, app, {"g/n/d/temp": 3})["g/n/d/temp"]["mean"] == pytest.approx(3)
    assert records(broker, f"{app}.rejected") == []


def test_data_without_a_birth_is_held_once_and_then_rejected(broker, unique):
    topic = unique("in")
    create_topic(broker, topic)
    settings = load_settings(None, {"broker": broker, "app": unique("app"), "format": "sparkplug"})
    create_topic(broker, f"{settings.app}-births")
    births = BirthLog(settings)
    decoder, batch = Decoder(settings, births), [message(*aliased(1.0)[::-1])]

    def held(now):
        with pytest.raises(TemporaryError) as caught:
            decoder.decode(Origin(topic), batch, now)
        return "whose birth has not come" in str(caught.value)

    wait_for(lambda: held(0.0))
    assert held(HOLD_S - 1)
    assert [reasons(decoder.decode(Origin(topic), batch, HOLD_S + n)) for n in (0, 1)] == [["no_birth"]] * 2
