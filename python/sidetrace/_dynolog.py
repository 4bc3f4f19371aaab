"""Answers dynolog's requests, and keeps PyTorch's own Kineto from doing so too."""

import os
import sys

from sidetrace import _native
from sidetrace._exit import finish_with_worker


class _KinetoGuard:
    """Finds no module. Kineto reads its variable as PyTorch loads, and a script may have set it."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            os.environ.pop("KINETO_USE_DAEMON", None)


_guard = _KinetoGuard()


def start_dynolog() -> None:
    """Let `dyno gputrace` capture this process, as `sidetrace run --dynolog` does.

    Raises OSError, as when PyTorch was imported with KINETO_USE_DAEMON set.
    """
    _native.start_dynolog()
    finish_with_worker()
    os.environ.pop("KINETO_USE_DAEMON", None)  # Python's copy, which children may be given
    if not is_started():
        sys.meta_path.insert(0, _guard)


def is_started() -> bool:
    """Here, or in the process that this one was forked from."""
    return _guard in sys.meta_path


def follow_environment() -> None:
    """The library has tried as it loaded, and has logged it if Kineto came first."""
    kineto_polls = "torch._C" in sys.modules and "KINETO_USE_DAEMON" in os.environ
    if os.environ.get("SIDETRACE_DYNOLOG") == "1" and not kineto_polls:
        try:  # noqa: SIM105 (see _startup.py on imports)
            start_dynolog()
        except OSError:
            pass
