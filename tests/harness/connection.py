"""Framing, and the encoding of any request in any version with kio's schemas."""

import collections
import dataclasses
import functools
import io
import socket
import types
import typing
from datetime import timedelta

from kio.index import load_entity_schema, load_response_from_request
from kio.schema.index import api_key_map
from kio.serial import entity_reader, entity_writer
from kio.static.constants import EntityType

_BLANKS = {"bool": False, "string": "", "bytes": b"", "uuid": None, "records": None, "timedelta_i32": timedelta()}
_field_types = functools.cache(typing.get_type_hints)


def _nested_class(annotation):
    """The message class in `X`, `X | None` or `tuple[X, ...]`."""
    while not dataclasses.is_dataclass(annotation):
        annotation = typing.get_args(annotation)[0]
    return annotation


def _convert(annotation, value):
    if isinstance(value, dict):
        return _message(_nested_class(annotation), value)
    return tuple(_convert(annotation, item) for item in value) if isinstance(value, list) else value


def _blank(field, annotation):
    if types.NoneType in typing.get_args(annotation):
        return None
    return () if typing.get_origin(annotation) is tuple else _BLANKS.get(field.metadata["kafka_type"], 0)


def _message(schema, values):
    arguments = {}
    for field in dataclasses.fields(schema):
        annotation = _field_types(schema)[field.name]
        if field.name in values:
            arguments[field.name] = _convert(annotation, values[field.name])
        elif field.default is dataclasses.MISSING:
            arguments[field.name] = _blank(field, annotation)
    return schema(**arguments)


class Connection:
    """Requests are named as in kio (`list_offsets`), and given as nested dicts and lists.

    A field that the version lacks is left out, and one that is not given is its default, or else null, empty or zero.
    """

    def __init__(self, port, timeout=60, host="127.0.0.1", tls=None, *, client_id="tests", source=None):
        self.client_id = client_id
        self.socket = socket.create_connection((host, port), timeout, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.local_port = self.socket.getsockname()[1]
        self._incoming = self.socket.makefile("rb")
        self._unanswered = collections.deque()
        self._sent = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._incoming.close()
        self.socket.close()

    def frame(self, api, version, /, **fields):
        """A request's bytes, for the caller to send. `receive` then expects its answer, unless `acks` is 0."""
        schema = load_entity_schema(api, version, EntityType.request)
        self._sent += 1
        identity = {"request_api_key": schema.__api_key__, "request_api_version": version, "client_id": self.client_id}
        out = io.BytesIO()
        for part in (
            _message(schema.__header_schema__, identity | {"correlation_id": self._sent}),
            _message(schema, fields),
        ):
            entity_writer(type(part))(out, part)
        if fields.get("acks") != 0:
            self._unanswered.append((self._sent, load_response_from_request(schema)))
        return out.tell().to_bytes(4) + out.getvalue()

    def send(self, api, version, /, **fields):
        self.socket.sendall(self.frame(api, version, **fields))

    def receive(self):
        """The answer to the oldest unanswered request."""
        correlation_id, schema = self._unanswered.popleft()
        payload = self._read(int.from_bytes(self._read(4)))
        header, body_at = entity_reader(schema.__header_schema__)(payload, 0)
        assert header.correlation_id == correlation_id
        response, body_size = entity_reader(schema)(payload, body_at)
        assert len(payload) == body_at + body_size, f"{schema.__name__} has bytes after its last field"
        return response

    def ask(self, api, version, /, **fields):
        self.send(api, version, **fields)
        return self.receive()

    def versions(self):
        """The advertised versions of each request, by name."""
        advertised = self.ask("api_versions", 3, client_software_name="tests", client_software_version="1").api_keys
        return {api_key_map.get(api.api_key): range(api.min_version, api.max_version + 1) for api in advertised}

    def is_dropped(self):
        """Waits for the broker to answer, which is False, or to close the connection."""
        try:
            return not self._incoming.peek(1)
        except ConnectionResetError:
            return True

    def _read(self, size):
        data = self._incoming.read(size)
        if len(data) < size:
            raise ConnectionError(f"the connection closed after {len(data)} of {size} bytes")
        return data
