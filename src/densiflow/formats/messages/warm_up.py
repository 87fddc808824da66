"""Compiles the decoders' loops, or loads them from disk, so that no batch waits for that."""

from collections.abc import Collection

import msgspec

from densiflow.config.sources import REGISTRY_FORMATS, Format, Source
from densiflow.formats.codecs import influx
from densiflow.formats.codecs.batch import Payloads
from densiflow.formats.codecs.json_and_numbers import decode_all
from densiflow.formats.codecs.spans import distinct
from densiflow.formats.fields.iso import iso_seconds
from densiflow.formats.fields.times import TimeReader


def warm_up_decoders(formats: Collection[Format] = ()) -> None:
    """Those of JSON and of times, and the scanners of these formats."""
    iso_seconds(["2020-01-01T00:00:00Z"], TimeReader(Source()))
    decode_all(Payloads([b"{}"]), msgspec.json.Decoder())
    if {"influx", *REGISTRY_FORMATS} & set(formats):
        nothing = Payloads([])
        distinct(nothing, *nothing.spans)
    if "influx" in formats:
        influx.warm_up()
    if any(kind in REGISTRY_FORMATS for kind in formats):  # Each message's schema says how it is read.
        from densiflow.formats.codecs import avro, protobuf_wire

        avro.warm_up()
        protobuf_wire.warm_up()
