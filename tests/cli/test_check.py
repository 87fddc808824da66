"""`densiflow check`, and that what it suggests works when pasted."""

import json
import re
import shlex

import pytest
from typer.testing import CliRunner

from densiflow.cli.main import app
from densiflow.errors import DensiflowError
from testkit.messages import MANIFEST, PAYLOADS, decode, rows, sample
from testkit.topics import admin_client, create_topic, send
from tests.formats.files.test_exports import EXPORTS


def check(*arguments, code=0):
    result = CliRunner().invoke(app, ["check", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def pasted(output, folder):
    (folder / "pasted.toml").write_text(re.search(r"\[\[sources]]\n(.+\n)+", output)[0])
    return folder / "pasted.toml"


def flags_in(output):
    return shlex.split(re.search(r"# As flags: (.+)", output)[1])


def summaries(output):
    return re.findall(r"^.* readings? of .*$", output, re.MULTILINE)


@pytest.mark.parametrize("name", [name for name in MANIFEST if not re.match("sparkplug|.*header", name)])
def test_suggestion_for_a_sample_gives_its_values(name, registry, tmp_path):
    key = ["--key", MANIFEST[name]["kafka_key"]] * bool(MANIFEST[name]["kafka_key"])
    arguments = ["--message", PAYLOADS / name, *key, "--registry-url", registry.url]
    output = check(*arguments, "--topic", "t")
    found = rows(decode(sample(name), file=pasted(output, tmp_path), registry_url=registry.url))
    for expected in MANIFEST[name]["expect"]:
        assert any(s.startswith(expected["sensor"]) and value == expected["value"] for s, value, _ in found)
    if "# As flags" in output:
        assert summaries(check(*arguments, *flags_in(output))) == summaries(output)[-1:]


def test_what_cannot_be_read_says_why():
    key = MANIFEST["sparkplug_ddata.bin"]["kafka_key"]
    assert "Sparkplug B" in check("--message", PAYLOADS / "sparkplug_ddata.bin", "--key", key, code=1)
    assert "--registry-url" in check("--message", PAYLOADS / "confluent_avro.bin", code=1)


def test_a_wrong_mapping_fails_and_a_wrong_time_is_pointed_out():
    telegraf = ["--message", PAYLOADS / "telegraf.json", "--sensor", "tags.probe"]
    assert "no value at temp" in check(*telegraf, "--value", "temp", code=1)
    assert "No message has a time at ts" in check(*telegraf, "--value", "fields.temp_c", "--time", "ts")


def test_files_with_rejections_and_names_that_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text("sensor,value,time\n[red]a\x1b[2J,1,100\nb,85,101\nb,,102\nb,3,103\n")
    output = check(tmp_path / "a.csv", "--error-codes", "85")
    assert summaries(output) == ["2 readings of 2 sensors in 1 group; 1 rejected; 1 empty"]
    assert r"[red]a\x1b[2J" in output and re.search("error_code +1 +b: the value 85 .*row 3", output)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Date;Mote ID;temp;rh\n2025-06-01;1;20,5;40\n2025-06-02;2;21,5;41\n"),
        (
            "a.jsonl",
            '{"dev": {"id": 1}, "d": {"c": 20.5, "rh": 40}}\n{"dev": {"id": 2}, "d": {"c": 21, "rh": 4}}',
        ),
    ],
)
def test_suggestion_for_a_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    output = check(tmp_path / name)
    expected = ["4 readings of 4 sensors in 2 groups; 0 rejected; 0 empty"]
    assert summaries(check(tmp_path / name, "-c", pasted(output, tmp_path))) == expected
    assert summaries(check(tmp_path / name, *flags_in(output))) == expected


@pytest.mark.parametrize(
    ("name", "expected", "value"),
    [
        ("feeds.csv", "20 readings of 2 sensors in 2 groups", '["field1", "field2"]'),
        (
            "chirpstack.jsonl",
            "40 readings of 4 sensors in 2 groups",
            '["object.temperature", "object.moisture"]',
        ),
        ("otlp.jsonl", "20 readings of 2 sensors in 1 group", '["asDouble|asInt"]'),
        ("range.json", "20 readings of 2 sensors in 1 group", '["1"]'),
    ],
)
def test_suggestion_for_an_export_reads_its_measurements(tmp_path, name, expected, value):
    output = check(EXPORTS / name)
    assert f"value = {value}" in output
    assert summaries(check(EXPORTS / name, "-c", pasted(output, tmp_path))) == [
        f"{expected}; 0 rejected; 0 empty"
    ]


def test_a_failed_check_is_not_hidden_by_a_suggestion(tmp_path):
    with pytest.raises(DensiflowError, match="--allow disorder"):
        check(EXPORTS / "twelve-hour-unmarked.csv")
    (tmp_path / "a.jsonl").write_text("".join(f'{{"time": {n}, "interval": 60}}\n' for n in range(30)))
    with pytest.raises(DensiflowError, match="always 60"):
        check(tmp_path / "a.jsonl")
    output = check(EXPORTS / "suggests-metadata.jsonl")
    assert "'values.0', 'interval'" in output and 'value = ["values.0"]' in output


def test_a_list_of_readings_is_suggested_rather_than_the_number_beside_it(tmp_path):
    lines = ({"device": "a", "battery": 90 - n, "data": [{"time": n, "temp": n / 4}]} for n in range(30))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, lines)))
    output = check(tmp_path / "a.jsonl")
    assert 'each = "data"' in output and 'value = ["temp"' in output


def test_messages_are_checked_as_files_are(tmp_path):
    for n in range(30):
        (tmp_path / f"{n}.json").write_text(json.dumps({"sensor": "a", "temp": n if n % 3 else "open"}))
    arguments = ["--message", *sorted(tmp_path.iterdir()), "--value", "temp"]
    assert "10 of 30 values are rejected as not_a_number" in check(*arguments, code=1)
    check(*arguments, "--allow", "rejections")


@pytest.mark.parametrize(("odd", "hinted"), [(-9999, True), (0, False), (2010, False)])
def test_values_far_from_the_rest_may_be_error_codes(tmp_path, odd, hinted):
    values = [odd if n % 10 == 3 else 2000 + n % 7 for n in range(50)]
    (tmp_path / "a.csv").write_text("time,value\n" + "".join(f"{n},{v}\n" for n, v in enumerate(values)))
    assert (f"--error-codes={odd}" in check(tmp_path / "a.csv")) == hinted


def test_suggestion_for_a_file_of_line_protocol(tmp_path):
    (tmp_path / "a.lp").write_text("".join(f"air,room=a temp={n}.5 {1700000000 + n}\n" for n in range(3)))
    assert 'format = "influx"' in check(tmp_path / "a.lp")


def test_topic_shows_recent_messages_and_commits_nothing(broker, unique):
    topic, name = unique("in"), unique("app")
    create_topic(broker, topic)
    old = [{"sensor": "old", "value": 1}] * 20
    send(
        broker,
        topic,
        [*old, {"sensor": "a", "value": 1}, b"nonsense", {"sensor": "a", "value": 2, "time": 4e9}],
        0,
    )
    output = check("--broker", broker, "--app", name, "--topic", topic, "--limit", 3)
    assert summaries(output) == ["1 reading of 1 sensor in 1 group; 2 rejected; 0 empty"]
    assert re.search("malformed .*offset 21", output) and re.search("future .*offset 22", output)
    admin = admin_client(broker)
    assert not [g for g in admin.list_consumer_groups().result().valid if g.group_id.startswith(name)]
    with pytest.raises(DensiflowError, match="has no topic"):
        check("--broker", broker, "--topic", name)
    assert not [other for other in admin.list_topics(timeout=10).topics if other.startswith(name)]


def test_topic_suggestion_finds_the_zone(broker, unique, tmp_path):
    topic = unique("in")
    create_topic(broker, topic, retention_ms=-1)
    local, noon_utc_s = "2025-06-01T07:00:00", 1_748_779_200
    send(
        broker,
        topic,
        [{"deviceId": f"d{n}", "temp": 20.5 + n, "ts": local} for n in range(4)],
        at_s=noon_utc_s,
    )
    output = check("--broker", broker, "--topic-pattern", f"{topic}.*")
    assert 'timezone = "-05:00"' in output
    again = check("--broker", broker, "-c", pasted(output, tmp_path))
    assert summaries(again) == ["4 readings of 4 sensors in 1 group; 0 rejected; 0 empty"]
