"""One attempt to capture one server, in whichever protocol it speaks."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import time
from collections.abc import Callable

from sidetrace import _remote
from sidetrace._capture import CaptureError
from sidetrace._xla import messages
from sidetrace.xla import _layout
from sidetrace.xla._log import printable, warn

_GREETING_SECONDS = 5
_REPLY_SECONDS = 60
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")


class CallError(RuntimeError):
    def __init__(self, cause: str, may_pass: bool = False) -> None:
        super().__init__(printable(cause))
        self.may_pass = may_pass


def split_address(address: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address)
    if not found or not 0 < int(found[3]) <= 65535:
        raise ValueError(f"service_addr: expected HOST:PORT, not {address!r}")
    return found[1] or found[2], int(found[3])


def _save(xspace: memoryview, path: str) -> None:
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(temporary, "xb") as file:
            file.write(xspace)
        os.replace(temporary, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise CallError(f"cannot write {path}: {error.strerror}") from None


class Call:
    def __init__(self, address: str, run: str, request: messages.Request) -> None:
        self._address = address
        self._run = run
        self._request = request
        self._path = os.path.join(run, _layout.file_stem(address) + _layout.ENDING)
        self._is_abandoned = False
        self._end: Callable[[], None] = lambda: None

    def abandon(self) -> None:
        self._is_abandoned = True
        self._end()

    def _end_with(self, end: Callable[[], None]) -> None:
        self._end = end
        if self._is_abandoned:
            end()

    def make(self) -> list[str]:
        """The files that were written. Raises CallError."""
        try:
            with socket.create_connection(split_address(self._address), _GREETING_SECONDS) as link:
                peer = link.getpeername()
                # gRPC answers this with its settings, and sidetrace with an error in JSON.
                link.sendall(messages.HTTP2_GREETING)
                with link.makefile("rb") as replies:
                    answer = replies.read(len(messages.EMPTY_SETTINGS))
        except (OSError, UnicodeError) as error:
            raise CallError(f"cannot be reached: {error}", may_pass=True) from None
        if answer.startswith(b"{"):
            return self._capture_natively()
        if answer[3:] == messages.EMPTY_SETTINGS[3:]:
            return self._capture_by_grpc(f"[{peer[0]}]" if ":" in peer[0] else peer[0], peer[1])
        if not answer:  # as a tunnel does whose far end is not up yet
            raise CallError("closed the connection without an answer", may_pass=True)
        raise CallError(f"is neither an XLA nor a sidetrace server: it answered {answer!r}")

    def _seconds_to_start(self) -> float:
        return max(0, self._request.start_ns - time.time_ns()) / 1e9

    def _capture_natively(self) -> list[str]:
        request = self._request
        levels = (request.host_tracer_level, request.device_tracer_level)
        options = (request.duration_ms, 1, *levels, round(1000 * self._seconds_to_start()), 0, 1)
        remote = _remote._start(self._address, self._path, options, None, None, {})
        self._end_with(remote.stop)
        try:
            reports = _remote._reports_of(remote, -1)
        except CaptureError as error:
            may_pass = any(each.reason in ("unreachable", "busy") for each in error.reports)
            raise CallError(str(error).replace("\n", "; "), may_pass) from None
        for report in reports:
            if report.reason:
                warn(f"{self._address}: {CaptureError(report)}")
        return [report.output for report in reports if report.output]

    def _capture_by_grpc(self, host: str, port: int) -> list[str]:
        try:
            import grpc
        except ImportError:
            raise CallError("speaks gRPC, which needs: pip install 'sidetrace[xla]'") from None
        repository, session = os.path.split(os.fsencode(self._run))
        request = self._request._replace(session=session, wants_xspace=True)
        # The paths are for a server that writes the file itself. They must be UTF-8.
        repository = repository.decode(errors="replace").encode()
        message = messages.encode_request(request, repository, self._address.encode())
        timeout = self._seconds_to_start() + 2 * request.duration_ms / 1000 + _REPLY_SECONDS
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        try:
            with grpc.insecure_channel(f"{host}:{port}", options) as channel:
                profile = channel.unary_unary(f"/{messages.SERVICE}/Profile")
                self._end_with(channel.close)
                xspace = messages.decode_response(profile(message, timeout=timeout))
        except grpc.RpcError as error:
            # XLA's server says INTERNAL while it has a capture under way.
            may_pass = error.code().name in ("UNAVAILABLE", "INTERNAL")
            raise CallError(f"{error.code().name}: {error.details()}", may_pass) from None
        except ValueError as error:
            raise CallError(f"its reply is not a profile: {error}") from None
        if xspace is None:
            raise CallError("recorded nothing in that time", may_pass=True)
        if xspace:
            _save(xspace, self._path)
        elif not os.path.exists(self._path):
            raise CallError(
                f"sent no trace; torch_xla's server and an older XLA write it on their host, "
                f"in {self._run}"
            )
        return [self._path]
