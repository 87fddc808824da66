"""Confluent framing, with schemas from a Schema Registry. No address but the registry's is ever fetched."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import unquote, urlsplit
from uuid import UUID

import numpy as np
from confluent_kafka.schema_registry import RegisteredSchema, Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from densiflow.config.settings import Settings
from densiflow.config.sources import Format
from densiflow.errors import DensiflowError, TemporaryError
from densiflow.formats.codecs.batch import MessageBatch, Parsed, Payloads
from densiflow.formats.codecs.json_and_numbers import Projection, parse_json
from densiflow.formats.codecs.spans import distinct
from densiflow.formats.fields.columns import Column
from densiflow.formats.fields.memo import Memo
from densiflow.formats.fields.paths import Message
from densiflow.models.arrays import Ints
from densiflow.models.rejections import Refusal, shown

T = TypeVar("T")

_HEADER, _PREFIX_BYTES, _GUID_BYTES = "__value_schema_id", 5, 17
_TIMEOUT_S = 5.0
_UNKNOWN_FOR_S = 30.0
_KEPT = 1000
_NOT_FOUND = (40401, 40402, 40403)


class _ForbiddenError(TemporaryError):
    pass


class _Id(NamedTuple):
    """A number means a schema only within a context, which the registry finds by the subject."""

    subject: str
    schema: int | UUID


class _Reader(Protocol):
    def read(self, body: bytes, indexes: bytes) -> object: ...
    def columns(
        self, payloads: Payloads, start: Ints, end: Ints, indexes: bytes
    ) -> tuple[Ints, Column] | None: ...


class Registry:
    """Decodes framed keys and values. Raises Refusal for a bad message and TemporaryError for an outage."""

    def __init__(self, settings: Settings) -> None:
        assert settings.registry_url
        config: dict[str, Any] = {"timeout": _TIMEOUT_S, "max.retries": 0}
        try:
            urls = [urlsplit(url.strip()) for url in settings.registry_url.get_secret_value().split(",")]
            # The HTTP client logs addresses, so credentials are taken out of them.
            self._address = ",".join(
                url._replace(netloc=url.netloc.rpartition("@")[2]).geturl() for url in urls
            )
            if not all(
                url.hostname and url.port != 0 and "@" not in url.path + url.query + url.fragment
                for url in urls
            ):
                raise ValueError
        except ValueError:
            raise DensiflowError(
                "registry_url is not an address; put a password in registry_password"
            ) from None
        if settings.registry_password:
            config["basic.auth.user.info"] = (
                f"{settings.registry_user}:{settings.registry_password.get_secret_value()}"
            )
        elif urls[0].username:
            config["basic.auth.user.info"] = unquote(f"{urls[0].username}:{urls[0].password or ''}")
        if settings.registry_ca_file:
            config["ssl.ca.location"] = str(settings.registry_ca_file)
        try:
            self._client = SchemaRegistryClient({"url": self._address, **config, **_login(settings)})
        except (OSError, ValueError) as error:
            raise DensiflowError(
                f"check registry_url and registry_ca_file, and any registry_cert_file and its key: {error}"
            ) from None
        self._readers: dict[_Id, _Reader | None] = {}
        self._unusable: dict[_Id, tuple[float, str]] = {}

    def parse(self, json: Projection, batch: MessageBatch) -> Parsed:
        payloads, parsed = batch.payloads, Parsed()
        frames = _frames(batch)
        # A schema that is forbidden is told from a refused login by the others, so those are fetched first.
        for frame, _ in frames:
            with suppress(Refusal, _ForbiddenError):
                self._reader(_Id(f"{batch.topic}-value", _split_frame(frame)[0]))
        for (frame, size), position in frames.items():
            try:
                schema, rest = _split_frame(frame)
                reader = self._reader(_Id(f"{batch.topic}-value", schema))
            except Refusal as refusal:
                parsed.refused += [(at, refusal.detached()) for at in position.tolist()]
                continue
            if reader is None:
                json.add(parsed, position, Payloads([payloads.values[at][size:] for at in position.tolist()]))
                continue
            indexes = b"" if size else rest or b"\0"
            start, end = payloads.spans[0][position] + size, payloads.spans[1][position]
            if found := reader.columns(payloads, start, end, indexes):
                parsed.add(position[found[0]], found[1])
                position = np.delete(position, found[0])
            parsed.add_singly(position.tolist(), partial(_value, reader, schema, payloads, size, indexes))
        return parsed

    def keys(self, batch: MessageBatch) -> Column:
        """A key is often plain text although the value is framed."""

        def read(pair: tuple[bytes | None, bytes | None]) -> object:
            key, header = pair
            if not key or not (header or key.startswith(b"\0")):
                return key
            schema, rest = _split_frame(header or key)
            body, indexes = (key, rest or b"\0") if header else (rest, b"")
            reader = self._reader(_Id(f"{batch.topic}-key", schema))
            return _read(reader, schema, body, indexes) if reader else parse_json(body)

        return Memo(read).over(batch.keys(), Column(batch.header("__key_schema_id")))

    def format_of(self, topic: str, message: Message) -> Format:
        """The `format` setting that fits the message's schema."""
        schema, _ = _split_frame(dict(message.headers or ()).get(_HEADER) or message.value or b"")
        kind = self._schema(_Id(f"{topic}-value", schema), None).schema.schema_type
        return "json-schema" if kind == "JSON" else "protobuf" if kind == "PROTOBUF" else "avro"

    def _reader(self, name: _Id) -> _Reader | None:
        """None for JSON."""
        if name in self._readers:
            return self._readers[name]
        until, detail = self._unusable.get(name, (0.0, ""))
        if time.monotonic() >= until:
            if len(self._readers) + len(self._unusable) >= _KEPT:
                self._readers, self._unusable = {}, {}
            try:
                self._readers[name] = self._make_reader(name)
                return self._readers[name]
            except _ForbiddenError:
                if not self._readers:
                    raise
                self._schema(next(reversed(self._readers)), None)
                detail = f"schema {name.schema}: the registry forbids it (HTTP 403), though it serves others"
            except TemporaryError:
                raise
            except Refusal as refusal:
                detail = f"schema {name.schema}: {refusal.detail}"
            except Exception as error:  # The Avro and Protobuf libraries raise many kinds for a bad schema.
                detail = f"schema {name.schema} cannot be used: {shown(str(error) or type(error).__name__)}"
            self._unusable[name] = time.monotonic() + _UNKNOWN_FOR_S, detail
        raise Refusal("unknown_schema", detail)

    def _make_reader(self, name: _Id) -> _Reader | None:
        found = self._schema(name, None)
        if found.schema.schema_type == "JSON":
            return None
        if found.schema.schema_type == "PROTOBUF":
            from densiflow.formats.codecs.protobuf import ProtobufReader

            found = self._schema(name, "serialized")
            return ProtobufReader(found.schema.schema_str or "", self._references(found, "serialized"))
        from densiflow.formats.codecs.avro import AvroReader

        return AvroReader(found.schema.schema_str or "", self._references(found, None))

    def _schema(self, name: _Id, form: str | None) -> RegisteredSchema:
        """The answer's subject tells the schema's context, and the client's public calls drop it.

        `get_subjects_by_schema_id` would give it for a number, but nothing would for a GUID.
        """
        query = {"format": form} if form else {}
        if isinstance(name.schema, UUID):
            path = f"schemas/guids/{name.schema}"
        else:
            path, query["subject"] = f"schemas/ids/{name.schema}", name.subject
        return self._ask(lambda: RegisteredSchema.from_dict(self._client._rest_client.get(path, query)))

    def _references(self, root: RegisteredSchema, form: str | None) -> dict[str, str]:
        """The text of every schema that this one needs, by name, each after those that it needs itself."""
        found: dict[str, str] = {}
        seen = set()

        def visit(one: Schema, parent: str) -> None:
            for reference in one.references or []:
                name, subject, version = reference.name, reference.subject, reference.version
                if name and subject and version and name not in seen:
                    seen.add(name)
                    subject = _in_context_of(parent, subject)
                    ask = partial(self._client.get_version, subject, version, deleted=True, fmt=form)
                    needed = self._ask(ask).schema
                    visit(needed, subject)
                    found[name] = needed.schema_str or ""

        visit(root.schema, root.subject or "")
        return found

    def _ask(self, request: Callable[[], T]) -> T:
        """Only a registry that works can say that a schema does not exist."""
        # The client's cache does not tell a schema's forms apart.
        self._client.clear_caches()
        try:
            try:
                return request()
            except SchemaRegistryError as error:
                if error.http_status_code not in (400, 404, 422):
                    raise
                if error.error_code not in _NOT_FOUND:  # This may be a proxy's answer, or a wrong address.
                    self._client.get_schema_types()
        except SchemaRegistryError as error:
            status = error.http_status_code
            cause = "refuses the credentials" if status in (401, 403) else "answers with an error"
            kind = _ForbiddenError if status == 403 else TemporaryError
            raise kind(f"the Schema Registry at {self._address} {cause} (HTTP {status})") from None
        except Exception as error:  # Network errors, and answers that are not a registry's.
            cause = f"{type(error).__name__}: {shown(str(error))}"
            raise TemporaryError(f"cannot reach the Schema Registry at {self._address} ({cause})") from None
        raise Refusal("unknown_schema", "the registry does not have it, or one that it refers to")


def _in_context_of(parent: str, subject: str) -> str:
    """A reference that names no context is in that of its parent, which is written `:.CONTEXT:SUBJECT`."""
    if subject.startswith(":.") or not parent.startswith(":."):
        return subject
    return f":{parent.split(':')[1]}:{subject}"


def _login(settings: Settings) -> dict[str, str]:
    """The client's settings for a bearer token and a client certificate."""
    config = {}
    if settings.registry_token:
        token = settings.registry_token.get_secret_value().strip()
        if not (token.isascii() and token.isprintable()):  # The HTTP client's own complaint would quote it.
            raise DensiflowError("registry_token must be one line of ASCII")
        config["bearer.auth.credentials.source"] = "STATIC_TOKEN"
        config["bearer.auth.token"] = token
        # The client insists on these two, which only Confluent Cloud reads.
        config["bearer.auth.logical.cluster"] = config["bearer.auth.identity.pool.id"] = ""
    if settings.registry_cert_file:
        password = settings.registry_key_password
        config["ssl.certificate.location"] = str(settings.registry_cert_file)
        config["ssl.key.location"] = str(settings.registry_key_file or settings.registry_cert_file)
        # With no password at all, OpenSSL would ask for one on the terminal.
        config["ssl.key.password"] = password.get_secret_value() if password else ""
    return config


def is_framed(message: Message) -> bool:
    data = message.value or b""
    return _HEADER in dict(message.headers or ()) or (data[:2] == b"\0\0" and len(data) not in (2, 4, 8))


def _frames(batch: MessageBatch) -> dict[tuple[bytes, int], Ints]:
    """Positions by frame, and by how many bytes of the payload that takes: none if it is in a header."""
    payloads, headers = batch.payloads, batch.header(_HEADER)
    start, end = payloads.spans
    guids = np.append(payloads.buffer, 0)[start] == 1
    prefixes = distinct(payloads, start, np.minimum(start + np.where(guids, _GUID_BYTES, _PREFIX_BYTES), end))
    frames, codes = [(prefix, len(prefix)) for prefix in prefixes.base.tolist()], prefixes.at
    if any(headers):
        numbers = {header: len(frames) + n for n, header in enumerate(dict.fromkeys(filter(None, headers)))}
        frames += [(header, 0) for header in numbers]
        given = np.array([numbers[header] if header else -1 for header in headers])
        codes = np.where((given >= 0) & (end > start), given, codes)
    found: dict[tuple[bytes, int], Ints] = {}
    order = codes.argsort(kind="stable")
    for position in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else ():
        frame = frames[codes[position[0]]]
        found[frame] = np.union1d(found[frame], position) if frame in found else position
    return found


def _read(reader: _Reader, schema: object, body: bytes, indexes: bytes) -> object:
    try:
        return reader.read(body, indexes)
    except Refusal:
        raise
    except Exception:  # The Avro and Protobuf libraries raise many kinds for bad bytes.
        raise Refusal("malformed", f"the bytes do not fit schema {schema}") from None


def _value(reader: _Reader, schema: object, payloads: Payloads, skip: int, indexes: bytes, at: int) -> object:
    document = _read(reader, schema, payloads[at][skip:], indexes)
    return document if isinstance(document, dict | list) else {"value": document}


def _split_frame(data: bytes) -> tuple[int | UUID, bytes]:
    if data[:1] == b"\0" and len(data) >= 5:
        return int.from_bytes(data[1:5]), data[5:]
    if data[:1] == b"\1" and len(data) >= 17:
        return UUID(bytes=data[1:17]), data[17:]
    raise Refusal("malformed", f"no Schema Registry framing: {shown(data[:20])}")
