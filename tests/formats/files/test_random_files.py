"""Known readings, written in random ways, come back as they were: at once, or by the advice of a stop."""

import csv
import io
import json
import random
from datetime import UTC, datetime, timedelta, timezone

import pytest

from densiflow.formats.files.doubts import Doubt
from tests.formats.files.reading import advice, read

DATES = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%d/%m/%y", "%m/%d/%y"]
DATES += ["%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y", "%Y%m%d", "%d.%m.%y", "%y.%m.%d", "%y/%m/%d"]
CLOCKS = [
    lambda time: f"{time:%H:%M}",
    lambda time: f"{time:%H:%M:%S}.000",
    lambda time: f"{time.hour}:{time:%M:%S}",
    lambda time: f"{time:%I:%M:%S %p}",
    lambda time: f"{time:%I:%M} {'ap'[time.hour // 12]}. m.",
]
EAST = timezone(timedelta(hours=2))
WHOLE = [
    lambda time: time.astimezone(EAST).isoformat(),
    lambda time: f"{time.astimezone(EAST):%Y-%m-%d %H:%M:%S} CEST+0200",
    lambda time: f"{time.astimezone(EAST):%a %b %d %Y %H:%M:%S} GMT+0200 (CEST)",
    lambda time: f"{time.astimezone(EAST):%d/%b/%Y:%H:%M:%S %z}",
    lambda time: f"{time:%a %b %d %H:%M:%S %Y}",
    lambda time: f"{time:%Y%m%d%H%M%S}",
    lambda time: f"{time:%Y%m%d%H%M%S}.000",
    lambda time: f"{time:%Y-%m-%dT%H:%M:%S}/PT15M",
    lambda time: f"{time.timestamp():.0f}",
    lambda time: f"{time.timestamp():.0f}000",
    lambda time: f"{time.timestamp() + 11_644_473_600:.0f}0000000",
    lambda time: f"{time.timestamp() + 62_135_596_800:.0f}0000000",
    lambda time: f"{time.timestamp() + 2_082_844_800:.0f}",
    lambda time: f"{time.timestamp() / 86_400 + 25_569:.9f}",
]
NAMES = [
    ("time", "date", "time", "sensor", "value"),
    ("Timestamp", "Date", "Time", "Device ID", "Temperature"),
    ("Zeitpunkt", "Datum", "Uhrzeit", "Ort", "Wert"),
    ("Instante", "Fecha", "Hora", "Sonda", "Temperatura"),
    ("logged_at", "day", "clock", "unit", "celsius"),
]


def write_randomly(rng, folder):
    """The file, and its readings."""
    start = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=rng.randrange(600), hours=rng.randrange(24))
    step = timedelta(minutes=rng.choice([1, 15, 60, 360]))
    times = [start + n * step for n in range(rng.choice([12, 60]))][:: rng.choice([1, 1, -1])]
    layout = rng.choice(["long", "grouped", "wide", "single", "lines"])
    sensors = ["data"] if layout == "single" else ["north", "south", "east"]
    digits, scale = rng.choice([(1, 30), (2, 5000), (3, 30)])
    readings = [(s, time, round(rng.uniform(1, scale), digits)) for time in times for s in sensors]
    if layout == "grouped":
        readings.sort(key=lambda reading: reading[0])
    whole_name, date_name, clock_name, sensor_name, value_name = rng.choice(NAMES)
    date, clock, whole = rng.choice(DATES), rng.choice(CLOCKS), rng.choice(WHOLE)
    spell = rng.choice(
        [
            lambda time: {whole_name: whole(time)},
            lambda time: {whole_name: f"{time:{date}} {clock(time)}"},
            lambda time: {date_name: f"{time:{date}}", clock_name: clock(time)},
        ]
    )
    if layout == "lines":
        path = folder / "data.jsonl"
        lines = (json.dumps({**spell(time), sensor_name: s, value_name: v}) for s, time, v in readings)
        path.write_text("\n".join(lines))
        return path, readings
    marks = str.maketrans(rng.choice([{",": ""}, {}, {",": "", ".": ","}, {",": ".", ".": ","}]))
    rows = {}
    for sensor, time, value in readings:
        cell = f"{value:,.{digits}f}".translate(marks)
        if layout == "wide":
            rows.setdefault(time, spell(time))[sensor] = cell
        else:
            named = {} if layout == "single" else {sensor_name: sensor}
            rows[sensor, time] = {**spell(time), **named, value_name: cell}
    header, spare = list(next(iter(rows.values()))), [""] * rng.choice([0, 0, 1])
    writer = csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t|"))
    writer.writerows(rng.choice([[], [["Export of the plant"], []]]))
    writer.writerow(header)
    for row in rows.values():
        writer.writerows([[*row.values(), *spare], *[[]] * (rng.random() < 0.02)])
    path = folder / "data.csv"
    path.write_text(text.getvalue(), newline="")
    return path, readings


def outcomes(path, flags, questions=3):
    """What the file gives at once, or else with each choice of the advice."""
    try:
        result = read(path, **flags)
    except Doubt as doubt:
        assert questions, doubt
        for choice in advice(doubt):
            yield from outcomes(path, flags | choice, questions - 1)
    else:
        yield sorted((sensor, round(time), value) for sensor, time, value in result.readings)


@pytest.mark.parametrize("seed", range(150))
def test_known_readings_come_back(seed, tmp_path):
    path, readings = write_randomly(random.Random(seed), tmp_path)
    assert sorted((sensor, time.timestamp(), value) for sensor, time, value in readings) in outcomes(path, {})
