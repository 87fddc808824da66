"""`densiflow replay` as the reference for what workers should publish."""

import json

from tests.support.forks import run_command


def replay(readings, folder, *flags):
    """Each sensor's last density record and last similarity record."""
    source = folder / "readings.jsonl"
    with source.open("w") as file:
        file.writelines(json.dumps(reading) + "\n" for reading in readings)
    done = run_command("replay", source, "--out", folder / "out", *flags, timeout_s=None)
    assert done.returncode == 0, done.stderr
    return tuple(_last(folder / "out" / f"{output}.jsonl") for output in ("density", "similarity"))


def without_status(record):
    """A worker judges staleness by the wall clock, and `replay` by event time."""
    return {field: value for field, value in record.items() if field != "status"}


def _last(path):
    with path.open() as file:
        return {record["sensor"]: record for record in map(json.loads, file)}
