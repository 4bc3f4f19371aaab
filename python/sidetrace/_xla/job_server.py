"""Runs a session through the XLA server that the job itself started, which stops without the GIL.

A job need not have grpcio, so this speaks the little of HTTP/2 that two calls on loopback need.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import struct
import tempfile
import time
from collections.abc import Callable

from sidetrace import _native
from sidetrace._xla import messages
from sidetrace._xla.session import Levels

_DATA, _HEADERS, _RESET, _SETTINGS, _PING = 0, 1, 3, 4, 6
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_PROFILE, _TERMINATE = 1, 3  # their streams
_START_SECONDS = 10
_STOP_SECONDS = 80
_POLL_SECONDS = 0.002


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def _call(stream: int, method: str, message: bytes) -> bytes:
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/{messages.SERVICE}/{method}",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = b"".join(  # as literals, of under 127 bytes each
        b"\0%c%b%c%b" % (len(key), key.encode(), len(value), value.encode())
        for key, value in headers.items()
    )
    body = struct.pack(">BI", 0, len(message)) + message
    return _frame(_HEADERS, _END_HEADERS, stream, block) + _frame(_DATA, _END_STREAM, stream, body)


class ServerProfile:
    """Raises OSError if that server does not start a session."""

    def __init__(
        self, server: object, port: int, levels: Levels, longest_ns: int, is_on: Callable[[], bool]
    ) -> None:
        self._server = server  # its destructor would hold the job until our call ended
        self._received = b""
        self._has_settings = self._has_ended = False
        self._name = os.urandom(8).hex()
        with contextlib.ExitStack() as resources:
            self._socket = socket.create_connection(("127.0.0.1", port), _START_SECONDS)
            resources.enter_context(self._socket)
            self._socket.sendall(messages.HTTP2_GREETING)
            while not self._has_settings:
                self._receive(_START_SECONDS)
            if not _native.is_connected_to_self(self._socket):
                raise OSError(f"port {port} is another process's")
            self._directory = tempfile.mkdtemp(prefix="sidetrace-")
            resources.callback(shutil.rmtree, self._directory, ignore_errors=True)
            request = messages.Request(
                longest_ns // 10**6, max(levels.host, 1), levels.device, session=self._name.encode()
            )
            message = messages.encode_request(request, os.fsencode(self._directory), b"job")
            self._socket.sendall(_call(_PROFILE, "Profile", message))
            deadline = time.monotonic() + _START_SECONDS
            while not is_on():
                if self._has_ended or time.monotonic() > deadline:
                    raise OSError("the server did not start a session")
                self.keep_alive()
            self._resources = resources.pop_all()

    def _receive(self, seconds: float) -> None:
        self._socket.settimeout(seconds)
        if not (more := self._socket.recv(65536)):
            raise ConnectionError("the job's XLA server closed the connection")
        self._received += more
        while len(self._received) >= (end := 9 + int.from_bytes(self._received[:3], "big")):
            kind, flags, stream = struct.unpack_from(">BBI", self._received, 3)
            payload, self._received = self._received[9:end], self._received[end:]
            if kind in (_SETTINGS, _PING) and not flags & _ACK:
                self._socket.sendall(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            self._has_settings |= kind == _SETTINGS
            self._has_ended |= stream == _PROFILE and (kind == _RESET or flags & _END_STREAM != 0)

    def keep_alive(self) -> None:
        """gRPC drops a client that leaves its pings unanswered."""
        with contextlib.suppress(TimeoutError):
            self._receive(_POLL_SECONDS)

    def stop(self) -> tuple[bytes, None]:
        with self._resources:
            terminate = messages.encode_terminate(self._name.encode())
            self._socket.sendall(_call(_TERMINATE, "Terminate", terminate))
            while not self._has_ended:
                self._receive(_STOP_SECONDS)
            with open(os.path.join(self._directory, self._name, "job.xplane.pb"), "rb") as file:
                return file.read(), None
