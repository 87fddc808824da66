"""Each format's codec."""

from functools import partial
from typing import TYPE_CHECKING

from densiflow.config.sources import REGISTRY_FORMATS, Format
from densiflow.formats.codecs.batch import Codec
from densiflow.formats.codecs.births import Births
from densiflow.formats.codecs.connect import Envelopes, open_key
from densiflow.formats.codecs.influx import LineProtocol
from densiflow.formats.codecs.json_and_numbers import BINARY, Projection, parse_binary, parse_text
from densiflow.formats.codecs.senml import Packs
from densiflow.formats.fields.memo import Memo

if TYPE_CHECKING:
    from densiflow.formats.codecs.registry import Registry


def codec_for(kind: Format, json: Projection, registry: "Registry | None", births: Births) -> Codec:
    if kind in REGISTRY_FORMATS:
        assert registry
        return Codec(partial(registry.parse, json), registry.keys)
    if kind == "connect":
        keys = Memo(open_key)
        return Codec(Envelopes(json).parse, lambda batch: keys.over(batch.keys()))
    if kind == "sparkplug":
        from densiflow.formats.codecs.sparkplug import parse_sparkplug

        return Codec(partial(parse_sparkplug, births))
    if kind in BINARY:
        return Codec(partial(parse_binary, kind))
    parsers = {"json": json.parse, "influx": LineProtocol().parse, "senml": Packs().parse, "text": parse_text}
    return Codec(parsers[kind])
