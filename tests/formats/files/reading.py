"""Write a file, read it, and look at the result as plain values."""

import shlex
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pytest

from densiflow.config.settings import load_settings
from densiflow.formats.files import read_files
from densiflow.formats.files.doubts import Doubt

NOW = 1_800_000_000.0


def at(text):
    return datetime.fromisoformat(text if "+" in text else text + "Z").timestamp()


@dataclass
class Result:
    readings: list = field(default_factory=list)
    """(sensor, time, value)"""
    groups: dict = field(default_factory=dict)
    rejected: list = field(default_factory=list)
    empty: int = 0
    notes: str = ""

    @property
    def times(self):
        return [time for _, time, _ in self.readings]

    @property
    def values(self):
        return [value for _, _, value in self.readings]

    @property
    def faults(self):
        return sorted((record.row, record.reason) for record in self.rejected)


def read(*paths, config=None, **flags):
    with read_files(paths, load_settings(config, flags), NOW) as recording:
        result = Result(notes="\n".join(recording.notes))
        for batch in recording:
            result.rejected += batch.rejected
            result.empty += batch.empty
            found = batch.readings
            values = found.value.tolist()
            if found.samples is not None:
                parts = np.split(found.value, np.cumsum(found.samples)[:-1])
                values = [part.tolist() if len(part) > 1 else part.item() for part in parts]
            for number, time, value in zip(found.stream, found.time.tolist(), values, strict=True):
                stream = found.streams[number]
                result.readings.append((stream.sensor, time, value))
                result.groups[stream.sensor] = stream.group
    assert len(result.readings) + len(result.rejected) + result.empty == recording.rows
    return result


def stop(*paths, **flags):
    with pytest.raises(Doubt) as raised:
        read(*paths, **flags)
    return raised.value


def advice(doubt):
    """Each choice of flags, as a user would take them from the message."""
    text = str(doubt).removeprefix(doubt.cause).partition(" To read the input as it is")[0]
    choices = []
    for choice in filter(None, text.removeprefix(".").removeprefix(" Add ").removesuffix(".").split(", or ")):
        words, flags = iter(shlex.split(choice)), {}
        for word in words:
            name = word[2:].replace("-", "_")
            value = True if name == "wide" else next(words)
            flags[name] = [*flags.get(name, []), value] if name in ("value", "unless") else value
        choices.append(flags)
    return choices
