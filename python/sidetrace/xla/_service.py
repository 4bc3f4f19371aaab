"""XLA's ProfilerService. Callers have no token, so they name no path: the trace is the reply."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

import grpc

from sidetrace._capture import Capture, CaptureError, capture
from sidetrace._xla import messages
from sidetrace.xla import _layout

_Result = TypeVar("_Result")

_MOST_CALLS = 8
_LARGEST_REQUEST = 64 * 1024
# A reply is held in memory. This journal makes about 3 million events, near what XProf shows.
_LARGEST_JOURNAL = "32MiB"
_LARGEST_JOURNAL_WITH_XSPACE = "256MiB"  # XLA's events take more room in it
_CLOSING_SECONDS = 10
_HOST_LEVELS: tuple[list[str], ...] = ([], ["user_annotation"], ["cpu"])

_open: set[Service] = set()


class _DaemonExecutor(futures.Executor):
    """Python's exit would wait for a pool's threads, and so for the whole window."""

    def submit(
        self, function: Callable[..., _Result], /, *given: Any, **named: Any
    ) -> futures.Future[_Result]:
        future: futures.Future[_Result] = futures.Future()

        def run() -> None:
            try:
                future.set_result(function(*given, **named))
            except Exception as error:
                future.set_exception(error)

        try:
            threading.Thread(target=run, name="sidetrace-xla", daemon=True).start()
        except RuntimeError as error:  # no thread can be had; gRPC's own must go on
            future.set_exception(error)
        return future


@contextlib.contextmanager
def _private_directory() -> Iterator[str]:
    """A TemporaryDirectory would be removed too early, by the exit of this process or a child."""
    directory = tempfile.mkdtemp(prefix="sidetrace-")
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _start_capture(request: messages.Request, output: str) -> Capture:
    activities = _HOST_LEVELS[min(request.host_tracer_level, 2)]
    activities = activities + ["gpu"] * (request.device_tracer_level > 0)
    if request.duration_ms == 0 or not activities:
        raise ValueError("it asks for no duration, or for neither the host nor a device")
    uses_xla = "jax" in sys.modules or "torch_xla" in sys.modules
    return capture(
        duration=f"{request.duration_ms}ms",
        start_at=request.start_ns / 1e9 if request.start_ns > time.time_ns() else None,
        activities=activities,
        max_size=_LARGEST_JOURNAL_WITH_XSPACE if uses_xla else _LARGEST_JOURNAL,
        output=output,
    )


def _check_port(address: str, port: int) -> str:
    """Gives the numeric address. gRPC does not say why it cannot bind, so that is tried here."""
    try:
        family, _, _, _, place = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(place)
    except OSError as error:
        raise OSError(error.errno, f"cannot listen on {address}:{port}: {error.strerror}") from None
    return f"[{place[0]}]:{port}" if family == socket.AF_INET6 else f"{place[0]}:{port}"


class Service:
    def __init__(self, address: str, port: int) -> None:
        place = _check_port(address, port)
        self._sessions: dict[Capture, bytes] = {}
        calls = {"Profile": self._profile, "Terminate": self._terminate}
        handlers = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in calls.items()}
        self._server = grpc.server(
            _DaemonExecutor(),
            [grpc.method_handlers_generic_handler(messages.SERVICE, handlers)],
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", _LARGEST_REQUEST),
            ],
            maximum_concurrent_rpcs=_MOST_CALLS,
        )
        try:
            self.port: int = self._server.add_insecure_port(place)
        except RuntimeError as error:
            raise OSError(f"cannot listen on {place}: {error}") from None
        _open.add(self)
        self._server.start()

    def close(self) -> None:
        """Takes no more calls, and ends those under way with what they have. It does not wait."""
        if self not in _open:  # as in the child of a fork
            return
        _open.discard(self)
        for started in self._sessions.copy():
            started.stop()
        with contextlib.suppress(RuntimeError):  # at exit, its timer may get no thread
            self._server.stop(_CLOSING_SECONDS)

    def finish(self) -> None:
        self.close()
        self._server.wait_for_termination(_CLOSING_SECONDS)

    def _profile(self, data: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            with _private_directory() as directory:
                return self._record(messages.decode_request(data), directory, context)
        except CaptureError as error:
            is_busy = error.report.reason == "busy"
            code = grpc.StatusCode.UNAVAILABLE if is_busy else grpc.StatusCode.FAILED_PRECONDITION
            cause = str(error)
        except ValueError as error:
            code, cause = grpc.StatusCode.INVALID_ARGUMENT, f"the request is invalid: {error}"
        except OSError as error:
            code, cause = grpc.StatusCode.FAILED_PRECONDITION, f"the trace cannot be kept: {error}"
        context.set_code(code)
        context.set_details(cause.encode(errors="backslashreplace").decode())
        return b""

    def _record(
        self, request: messages.Request, directory: str, context: grpc.ServicerContext
    ) -> bytes:
        started = _start_capture(request, os.path.join(directory, "trace" + _layout.ENDING))
        self._sessions[started] = request.session
        if self not in _open:  # it closed while the capture was starting, and so missed it
            started.stop()
        if not context.add_callback(started.cancel):  # for when the caller goes away
            started.cancel()
        report = started.wait()
        del self._sessions[started]
        if report.output is None:
            raise CaptureError(report)
        if report.events == 0 and report.first_step is None:
            return messages.EMPTY_RESPONSE
        with open(report.output, "rb") as file:
            xspace = file.read()
        # Unlike +, a large join lets go of the GIL.
        return b"".join([messages.response_head(request, len(xspace)), xspace])

    def _terminate(self, data: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            wanted = messages.decode_terminate(data)
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"the request is invalid: {error}")
        for started, session in self._sessions.copy().items():
            if session == wanted:
                started.stop()
        return b""


def _finish_at_exit() -> None:
    for service in list(_open):
        service.finish()


atexit.register(_finish_at_exit)
os.register_at_fork(after_in_child=_open.clear)
