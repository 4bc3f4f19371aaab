"""The messages of XLA's ProfilerService, in protobuf's wire format. Bad ones raise ValueError."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

SERVICE = "tensorflow.ProfilerService"
EMPTY_SETTINGS = b"\0\0\0\4\0\0\0\0\0"
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + EMPTY_SETTINGS

_VARINT, _FIXED64, _LENGTH, _FIXED32 = 0, 1, 2, 5
# Far more than these messages have. Parsing holds the GIL, so a peer cannot make it long.
_MOST_FIELDS = 256
_TOOL_NAME = b"xplane.pb"
_DEVICE_TYPE_CPU = 1


class Request(NamedTuple):
    duration_ms: int
    host_tracer_level: int = 2
    device_tracer_level: int = 1
    start_ns: int = 0
    wants_xspace: bool = False
    session: bytes = b""


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _head(number: int, length: int) -> bytes:
    return _varint(number << 3 | _LENGTH) + _varint(length)


def _encode(fields: dict[int, int | bytes]) -> bytes:
    return b"".join(
        _head(number, len(value)) + value
        if isinstance(value, bytes)
        else _varint(number << 3 | _VARINT) + _varint(value)
        for number, value in fields.items()
    )


def _take_varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for at, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            return value % 2**64, data[at + 1 :]
    raise ValueError("a number is cut short or too long")


def _fields(message: bytes | memoryview) -> Iterator[tuple[int, int | memoryview]]:
    """Fields of a fixed size are passed over, since none that is needed has one."""
    data = memoryview(message)
    for _ in range(_MOST_FIELDS):
        if not data:
            return
        tag, data = _take_varint(data)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (_VARINT, _FIXED64, _LENGTH, _FIXED32):
            raise ValueError("a field has no valid tag")
        if kind in (_FIXED64, _FIXED32):
            value = 8 if kind == _FIXED64 else 4
        else:
            value, data = _take_varint(data)
        if kind == _VARINT:
            yield number, value
            continue
        if value > len(data):
            raise ValueError("a field is cut short")
        if kind == _LENGTH:
            yield number, data[:value]
        data = data[value:]
    raise ValueError("it has too many fields")


class _Message:
    """The last value of each field. As in protobuf, one of another type counts as absent."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.fields = list(_fields(data))

    def integer(self, number: int) -> int:
        found = [value for key, value in self.fields if key == number and isinstance(value, int)]
        return found[-1] if found else 0

    def parts(self, number: int) -> list[memoryview]:
        return [value for key, value in self.fields if key == number and not isinstance(value, int)]

    def part(self, number: int) -> memoryview:
        return (self.parts(number) or [memoryview(b"")])[-1]


def encode_request(request: Request, repository: bytes, host: bytes) -> bytes:
    levels: dict[int, int | bytes] = {2: request.host_tracer_level, 3: request.device_tracer_level}
    options = _encode(levels | {1: 1, 5: 1, 7: 1, 8: request.start_ns, 9: request.duration_ms})
    place: dict[int, int | bytes] = {5: repository, 6: request.session, 7: host}
    return _encode(place | {1: request.duration_ms, 4: options, 9: request.wants_xspace})


def decode_request(data: bytes) -> Request:
    """The paths in it are not even read."""
    message = _Message(data)
    options = _Message(message.part(4))
    request = Request(
        duration_ms=options.integer(9) or message.integer(1),
        start_ns=options.integer(8),
        wants_xspace=bool(message.integer(9)),
        session=bytes(message.part(6)),
    )
    if options.integer(5) == 0:  # no version, so the default levels
        return request
    device_level = 0 if options.integer(6) == _DEVICE_TYPE_CPU else options.integer(3)
    return request._replace(host_tracer_level=options.integer(2), device_tracer_level=device_level)


def encode_terminate(session: bytes) -> bytes:
    return _encode({1: session})


def decode_terminate(data: bytes) -> bytes:
    """The session that is to end."""
    return bytes(_Message(data).part(1))


EMPTY_RESPONSE = _encode({7: True})


def response_head(request: Request, size: int) -> bytes:
    """What goes before an XSpace of that size. A client saves a tool's data by its name."""
    if request.wants_xspace:
        return _head(8, size)
    tool = _encode({1: _TOOL_NAME}) + _head(2, size)
    return _head(6, len(tool) + size) + tool


def decode_response(data: bytes) -> memoryview | None:
    """The XSpace: None if the trace is empty, and no bytes if the server has kept it."""
    message = _Message(data)
    if message.integer(7):
        return None
    tools = (_Message(tool) for tool in message.parts(6)[:16])
    named = (tool.part(2) for tool in tools if tool.part(1) == _TOOL_NAME)
    return message.part(8) or next(named, memoryview(b""))
