"""SenML in JSON (RFC 8428)."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from densiflow.formats.codecs.batch import MessageBatch, Parsed
from densiflow.formats.codecs.json_and_numbers import parse_json
from densiflow.formats.fields.columns import MISSING, Column
from densiflow.formats.fields.memo import Memo
from densiflow.models.limits import NAME_CHARS, SAMPLES_PER_MESSAGE
from densiflow.models.rejections import Refusal, shown

_RELATIVE_BELOW_S = 2**28
_VERSION = 10
_LARGEST = 1e300
_Number = Annotated[float, msgspec.Meta(ge=-_LARGEST, le=_LARGEST)]
_LAST_PART = re.compile(r".*/(.*)|.*:(.*)|.*[-_.](.*)", re.S)
_ADDRESS = re.compile(r"[\dA-Fa-f.-]*")
_IMPLIED_UNITS = {"temp": "Cel", "hum": "%RH", "press": "Pa", "volt": "V", "current": "A", "power": "W"}
"""The one unit that a name which begins so need not spell out. Any other is appended to it."""


class _Record(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The labels that are read. A base field, such as `bn`, holds until it is replaced or its pack ends."""

    bn: str = MISSING
    bu: str = MISSING
    bt: _Number = MISSING
    bv: _Number = MISSING
    bver: Annotated[float, msgspec.Meta(le=_VERSION)] = _VERSION
    n: str = ""
    u: str = MISSING
    t: _Number = 0.0
    v: Any = MISSING
    # The standard's other labels are named so that a pack with them needs no second look.
    vs: Any = None
    vb: Any = None
    s: Any = None
    ut: Any = None


class Packs:
    """Gives resolved records with `name`, `value`, `time`, `unit` and `quantity`."""

    def __init__(self) -> None:
        self._names, self._decoder = Memo(_names), msgspec.json.Decoder(list[_Record])

    def parse(self, batch: MessageBatch) -> Parsed:
        parsed, position, items = Parsed(), [], []
        for at, (data, record_s) in enumerate(
            zip(batch.payloads.values, batch.record_s.tolist(), strict=True)
        ):
            try:
                for item in self._resolved(self._pack(data), record_s):
                    if isinstance(item, Refusal):
                        parsed.refused.append((at, item))
                    elif item is None:
                        parsed.empty.append(at)
                    else:
                        position.append(at)
                        items.append(item)
            except Refusal as refusal:
                parsed.refused.append((at, refusal.detached()))
        parsed.add(position, Column(items))
        return parsed

    def _pack(self, data: bytes) -> list[_Record]:
        try:
            pack = self._decoder.decode(data)
        except (ValueError, RecursionError):
            pack = _salvaged(data)
        if len(pack) > SAMPLES_PER_MESSAGE:
            raise Refusal("too_many_samples", f"more than {SAMPLES_PER_MESSAGE} records")
        return pack

    def _resolved(self, pack: list[_Record], record_s: float) -> Iterator[dict[str, object] | Refusal | None]:
        """None for a record without a value."""
        base_name, base_unit, base_s, base_value = "", "", 0.0, 0.0
        for record in pack:
            base_name = base_name if record.bn is MISSING else record.bn
            base_unit = base_unit if record.bu is MISSING else record.bu
            base_s = base_s if record.bt is MISSING else record.bt
            base_value = base_value if record.bv is MISSING else record.bv
            if (value := record.v) is MISSING or type(value) is Refusal:
                yield value or None
                continue
            if base_value and type(value) in (int, float) and abs(value) < _LARGEST:
                value += base_value
            unit, time = base_unit if record.u is MISSING else record.u, base_s + record.t
            name, quantity = self._names[base_name, record.n, unit]
            time += 0 if time >= _RELATIVE_BELOW_S else record_s
            yield {"name": name, "quantity": quantity, "unit": unit, "value": value, "time": time}


def _names(labels: tuple[str, str, str]) -> tuple[str | Refusal, str]:
    """The sensor and the quantity, which are the same however a pack uses base fields."""
    base, own, unit = labels
    if len(base) + len(own) + len(unit) > NAME_CHARS:
        return Refusal("bad_name", f"the sensor has more than {NAME_CHARS} characters"), ""
    name = base + own
    part = match[match.lastindex or 0] if (match := _LAST_PART.fullmatch(name)) else ""
    # A name that is only a device's address says nothing of the quantity; its unit does.
    part = "" if "/" not in name and _ADDRESS.fullmatch(part) else part
    implied = any(
        unit == usual and (part or name).lower().startswith(word) for word, usual in _IMPLIED_UNITS.items()
    )
    if implied or not unit:
        return name, part or unit
    return name and f"{name.rstrip('/:')}/{unit}", f"{part}/{unit}" if part else unit


def _salvaged(data: bytes) -> list[_Record]:
    """A pack with unknown labels or faults. Raises Refusal where the rest of it may rest on the fault."""
    if type(pack := parse_json(data)) is not list:
        raise Refusal("malformed", "a SenML pack is a list of records")
    return list(map(_salvaged_record, pack[: SAMPLES_PER_MESSAGE + 1]))


def _salvaged_record(given: object) -> _Record:
    """A faulty record keeps its base fields, and has a Refusal as its value."""
    if type(given) is not dict:
        return _Record(v=Refusal("malformed", f"a SenML record is {shown(given)}"))
    known = {k: v for k, v in given.items() if k in _Record.__struct_fields__ or k.endswith("_")}
    try:
        return msgspec.convert(known, _Record)
    except ValueError as error:
        fault = Refusal("malformed", f"not valid SenML: {shown(str(error))}")
    with suppress(ValueError):
        lasting = {k: v for k, v in known.items() if k.startswith("b") or k.endswith("_")}
        return msgspec.convert(lasting | {"v": fault}, _Record)
    raise fault
