"""SenML in JSON (RFC 8428)."""

import re
from itertools import chain
from typing import Any

import numpy as np

from densiflow.formats.codecs.batch import MessageBatch, Parsed
from densiflow.formats.codecs.json_and_numbers import ANYTHING, decode_all, parse_json
from densiflow.formats.fields.columns import MISSING, Column, Fields, Numbers
from densiflow.formats.fields.memo import Memo
from densiflow.models.arrays import Ints
from densiflow.models.limits import NAME_CHARS, SAMPLES_PER_MESSAGE
from densiflow.models.rejections import Refusal, shown

_RELATIVE_BELOW_S = 2**28
_VERSION = 10
_DEFAULTS = {"bn": "", "bu": "", "n": "", "u": "", "bt": 0, "bv": 0, "bver": _VERSION, "t": 0}
_LAST_PART = re.compile(r".*/(.*)|.*:(.*)|.*[-_.](.*)", re.S)
_ADDRESS = re.compile(r"[\dA-Fa-f.-]*")
_IMPLIED_UNITS = {"temp": "Cel", "hum": "%RH", "press": "Pa", "volt": "V", "current": "A", "power": "W"}
"""The one unit that a name which begins so need not spell out. Any other is appended to it."""


class Packs:
    """Gives resolved records with `name`, `value`, `time`, `unit` and `quantity`."""

    def __init__(self) -> None:
        self._names = Memo(_names)

    def parse(self, batch: MessageBatch) -> Parsed:
        parsed, lenient = Parsed(), Parsed()
        read, packs, failed = decode_all(batch.payloads, ANYTHING)
        lenient.add(read, Column(packs))
        lenient.add_singly(failed, lambda at: parse_json(batch.payloads.values[at]))
        parsed.refused = lenient.refused
        for position, column in lenient.parts:
            packs = column.tolist()
            if not _all_usual(packs):
                packs = [_sound(pack, at, parsed) for pack, at in zip(packs, position.tolist(), strict=True)]
            records = list(chain.from_iterable(packs))
            self._resolve(batch, position.repeat(list(map(len, packs))), records, parsed)
        return parsed

    def _resolve(self, batch: MessageBatch, position: Ints, records: list[Any], parsed: Parsed) -> None:
        gauge = np.array(["v" in record for record in records], np.bool_)
        parsed.empty += [
            at for at, r in zip(position.tolist(), records, strict=True) if "v" not in r and None not in r
        ]
        kept, rows = np.flatnonzero(gauge), np.arange(len(records))
        starts, gauges = np.searchsorted(position, position[kept]), [r for r in records if "v" in r]

        def base(label: str) -> Column:
            """A base field holds until it is replaced, or its pack ends."""
            values = [record.get(label, MISSING) for record in records]
            given = np.array([value is not MISSING for value in values], np.bool_)
            latest = np.maximum.accumulate(np.where(given, rows, -1))[kept]
            stated = [_DEFAULTS[label], *(value for value in values if value is not MISSING)]
            return Column(stated).take(np.where(latest >= starts, given.cumsum()[kept], 0))

        own = {label: Column([record.get(label, _DEFAULTS[label]) for record in gauges]) for label in "nt"}
        units = Column([r.get("u", unit) for r, unit in zip(gauges, base("bu").tolist(), strict=True)])
        names = self._names.over(base("bn"), own["n"], units)
        time = _floats(base("bt")) + _floats(own["t"])
        time = np.where(time >= _RELATIVE_BELOW_S, time, batch.record_s[position[kept]] + time)
        pairs = zip([record["v"] for record in gauges], base("bv").tolist(), strict=True)
        values = Column(
            [v + more if more and type(v) in (int, float) and abs(v) < 1e300 else v for v, more in pairs]
        )
        fields = {"name": names.child("name"), "quantity": names.child("quantity"), "unit": units}
        fields |= {"value": values, "time": Numbers(time)}
        parsed.add(position[kept], Fields.of(len(kept), fields))


def _floats(column: Column) -> Any:
    return column.array(lambda base: np.array(base.tolist(), np.float64))


def _names(labels: tuple[str, str, str]) -> dict[str, object]:
    """They rest on the whole name and the unit, so a pack gives the same however it uses base fields."""
    base, own, unit = labels
    if len(base) + len(own) + len(unit) > NAME_CHARS:
        return {
            "name": Refusal("bad_name", f"the sensor has more than {NAME_CHARS} characters"),
            "quantity": "",
        }
    name = base + own
    part = match[match.lastindex or 0] if (match := _LAST_PART.fullmatch(name)) else ""
    # A name that is only a device's address says nothing of the quantity; its unit does.
    part = "" if "/" not in name and _ADDRESS.fullmatch(part) else part
    implied = any(
        unit == usual and (part or name).lower().startswith(word) for word, usual in _IMPLIED_UNITS.items()
    )
    if implied or not unit:
        return {"name": name, "quantity": part or unit}
    return {"name": name and f"{name.rstrip('/:')}/{unit}", "quantity": f"{part}/{unit}" if part else unit}


def _all_usual(packs: list[Any]) -> bool:
    """Whether `_sound` would find nothing wrong."""
    if set(map(type, packs)) != {list} or max(map(len, packs)) > SAMPLES_PER_MESSAGE:
        return False
    records = list(chain.from_iterable(packs))
    if not set(map(type, records)) <= {dict}:
        return False
    for label in set(chain.from_iterable(records)):
        values: list[Any] = (
            [record[label] for record in records if label in record] if label in _DEFAULTS else [None]
        )
        kinds = set(map(type, values))
        extremes = (
            [min(values), max(values)] if kinds <= {int, float} else values[:1] if len(kinds) == 1 else values
        )
        if any(_is_wrong(label, value) for value in extremes) or (
            float in kinds and np.isnan(np.array(values, np.float64)).any()
        ):
            return False
    return True


def _sound(pack: Any, position: int, parsed: Parsed) -> list[Any]:
    """The pack's records, with what is wrong refused. A refused record keeps its base fields."""
    if type(pack) is not list or len(pack) > SAMPLES_PER_MESSAGE:
        too_many = Refusal("too_many_samples", f"more than {SAMPLES_PER_MESSAGE} records")
        no_pack = Refusal("malformed", "a SenML pack is a list of records")
        parsed.refused.append((position, too_many if type(pack) is list else no_pack))
        return []
    records: list[Any] = []
    faults = []
    for record in pack:
        if type(record) is not dict:
            faults.append(f"a SenML record is {shown(record)}")
            continue
        wrong = [label for label in record if _is_wrong(label, record[label])]
        # The rest of the pack rests on the base fields, and may rest on a label that must be understood.
        if fatal := [label for label in wrong if label[0] == "b" or label.endswith("_")]:
            records, faults = [], [f"the SenML label {shown(fatal[0])} cannot be understood"]
            break
        if wrong:
            faults.append(f"the SenML label {wrong[0]} is {shown(record[wrong[0]])}")
            record = {None: None} | {label: record[label] for label in record if label.startswith("b")}
        records.append(record)
    parsed.refused += [(position, Refusal("malformed", fault)) for fault in faults]
    return records


def _is_wrong(label: str, value: Any) -> bool:
    if label not in _DEFAULTS:
        return label.endswith("_")
    if _DEFAULTS[label] == "":
        return type(value) is not str
    return type(value) not in (int, float) or not abs(value) <= (_VERSION if label == "bver" else 1e300)
