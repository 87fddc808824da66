"""Layers, sources, profiles and the messages for wrong settings."""

import re
from pathlib import Path

import pytest

from densiflow.config.settings import Settings, load_settings
from densiflow.errors import DensiflowError
from densiflow.formats.fields.streams import Naming
from densiflow.models.rejections import REASONS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        (tmp_path / "s.toml").write_bytes(text.encode())
        return load_settings(tmp_path / "s.toml", flags)

    return load


def test_flags_win_over_variables_which_win_over_the_file(load, monkeypatch):
    monkeypatch.setenv("DENSIFLOW_APP", "variable")
    monkeypatch.setenv("DENSIFLOW_WINDOW", "2h")
    settings = load('\ufeffapp = "file"\r\nwindow = "3h"\r\nsub_windows = 6\r\n', app="flag")
    assert (settings.app, settings.window.size, settings.sub_windows) == ("flag", 7200, 6)


def test_variables_are_spelled_like_flags(monkeypatch):
    variables = {"RANGE": "0..", "ERROR_CODES": "-127,85", "VALUE": "a,b", "EVERY": "5m", "TOPIC": "x,y"}
    for name, value in variables.items():
        monkeypatch.setenv(f"DENSIFLOW_{name}", value)
    settings = load_settings()
    assert (settings.range, settings.error_codes) == ((0, float("inf")), [-127, 85])
    assert (settings.value, settings.every.size, settings.topics()) == (["a", "b"], 300, ["x", "y"])


def test_topics_and_their_sources(load):
    assert load("").topics() == ["sensors.readings"]
    text = """
        time = "ts"
        [[sources]]
        topic_pattern = 'plant\\..*'
        format = "influx"
        [[sources]]
        topic = ["plant.a", "b"]
        sensor = "id"
    """
    settings = load(text)
    assert (settings.topics(), settings.topic_patterns()) == (["plant.a", "b"], [r"plant\..*"])
    assert load(text, topic=["c"]).topics() == ["c", "plant.a", "b"]
    found = [settings.source_for_topic(topic) for topic in ("plant.a", "plant.b", "my.plant.b")]
    assert [(s.sensor, s.time) for s in found] == [("id", "ts"), ("series", "ts"), ("sensor", "ts")]


def test_group_over_quantity_over_source_over_top_level(load):
    settings = load("""
        window = "2h"
        every = "10m"
        tolerance = 1
        [[sources]]
        topic = "t"
        value = ["temp", "wind"]
        silence = "1h"
        tolerance = 2
        [quantities.wind]
        period = 360
        tolerance = 3
        [groups.roof]
        window = 500
        tolerance = 4
        [groups."roof/wind"]
        tolerance = 5
    """)
    naming, profiles = (
        Naming(settings, settings.source_for_topic("t"), "t"),
        settings.rules(live=True).profiles,
    )
    cases = [("temp", None), ("wind", "yard"), ("temp", "roof"), ("wind", "roof")]
    found = [profiles[naming.stream("a", *case)[0].profile] for case in cases]
    assert [(p.tolerance, p.shape.size, p.every, p.shape.period, p.silence_s) for p in found] == [
        (2, 7200, 600, None, 3600),
        (3, 7200, 600, 360, 3600),
        (4, 500, None, None, 3600),
        (5, 500, None, 360, 3600),
    ]
    assert profiles[""].tolerance == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('windw = "1h"', "windw: no such setting (did you mean window?)"),
        ('[[sources]]\ntopic = "t"\nvalues = "x"', "sources.1.values: no such setting (did you mean value?)"),
        ('[groups.a]\napp = "x"', "groups.a.app: this setting does not belong in that table"),
        ('[sources]\ntopic = "t"', "[[sources]]"),
        ('[[sources]]\nsensor = "x"', "source 1 needs a topic"),
        ('[[sources]]\ntopic = "t"\n[[sources]]\ntopic = "t"', "two sources name t"),
        ("[groups.a]\nevery = 100", "group a: every and window must both be durations"),
        ("range = [5, 1]", "range: the low end, 5, must be below"),
        ('timezone = "Mars/Olympus"', "timezone: 'Mars/Olympus' is not a time zone"),
        ('topic = "plant.*"', "use topic_pattern"),
        ('sensor_pattern = "("', "not a regular expression"),
        ('format = "avro"', "the format avro needs registry_url"),
        ('range = "0...100"', "'0...100' is not LOW..HIGH"),
        ('unless = "Bad"', "'Bad' is not PATH=PATTERN"),
        ('format = "text"\nvalue = "x"', "the format text is only a number"),
        ('value = ["a", "a"]', "one quantity twice"),
        ('time_format = "%Q"', "time_format: '%Q'"),
        ('neighbours = "some"', "wrong setting: neighbours: give a whole number from 0 up, or all"),
        ('window = "1M"', "could mean minutes (1m), months (30d) or millions (1000000)"),
        ('silence = "3M"', "'3M' is not a duration"),
        ("window = 1h", "cannot read the settings file"),
    ],
)
def test_wrong_setting_gives_one_clear_message(load, text, expected):
    with pytest.raises(DensiflowError, match=re.escape(expected)) as caught:
        load(text)
    assert "\n" not in str(caught.value)


def test_an_unknown_variable_is_an_error(monkeypatch):
    monkeypatch.setenv("DENSIFLOW_VIEW_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("DENSIFLOW_BROKERS", "127.0.0.1:1")
    with pytest.raises(DensiflowError, match=r"DENSIFLOW_BROKERS is no setting .*DENSIFLOW_BROKER\?"):
        load_settings()


@pytest.mark.parametrize(
    ("spelled", "quantity", "text"),
    [
        ("OvenTemp", "OvenTemp", ""),
        ("CO2", "CO2", ""),
        ("TEMP", "temp", ""),
        ("OVENTEMP", "OvenTemp", "[quantities.OvenTemp]"),
    ],
)
def test_a_variable_reaches_its_quantity(load, monkeypatch, spelled, quantity, text):
    monkeypatch.setenv(f"DENSIFLOW_QUANTITIES__{spelled}__RANGE", "0..400")
    assert load(text).quantities[quantity].range == (0, 400)


def test_a_variable_keeps_the_case_of_a_path(monkeypatch):
    monkeypatch.setenv("DENSIFLOW_WHERE__Name", "cold")
    assert load_settings().where == {"Name": ["cold"]}


def test_every_setting_is_documented():
    documented = set(re.findall(r"^\| `\[*(\w+)", (DOCS / "settings.md").read_text(), re.MULTILINE))
    assert documented == Settings.model_fields.keys()


def test_every_reason_is_documented():
    section = (DOCS / "formats.md").read_text().split("## Rejections")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)`", section, re.MULTILINE)) == REASONS.keys()
