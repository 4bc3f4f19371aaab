"""`sidetrace run --replace-torch-profiler`: for code whose imports the user cannot change."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from typing import Any

import torch

from sidetrace import CaptureError
from sidetrace._hooks import when_imported
from sidetrace._process import Path
from sidetrace.torch import _profile

_original: Any = torch.profiler.profile
_SETTINGS = (
    "activities",
    "schedule",
    "on_trace_ready",
    "execution_trace_observer",
    *_profile.DETAILS,
)


def _warn(message: str) -> None:
    warnings.warn(f"sidetrace: {message}", RuntimeWarning, stacklevel=3)


class _EitherProfiler(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return super().__instancecheck__(instance) or (
            cls is profile and isinstance(instance, _original)
        )


class profile(_profile.profile, metaclass=_EitherProfiler):
    """The job cannot be edited, so it must not die where torch.profiler would have worked."""

    _defers_exports = os.environ.get("SIDETRACE_DEFER_EXPORTS") == "1"

    def __new__(cls, *args: Any, **arguments: Any) -> Any:
        if cls is not profile:
            return super().__new__(cls)
        if sys._getframe(1).f_globals.get("__name__", "").startswith("torch._inductor"):
            return _original(*args, **arguments)  # it times kernels with that
        try:
            trial: dict[str, Any] = arguments | {"schedule": None, "with_modules": None}
            _profile.profile(**trial)
        except (TypeError, ValueError) as error:
            _warn(f"this profiler stays PyTorch's own: {error}")
            return _original(*args, **arguments)
        return super().__new__(cls)

    def start(self) -> None:
        try:
            super().start()
        except CaptureError as error:
            if type(self) is not profile:
                raise
            _warn(f"this profiler becomes PyTorch's own: {error}")
            self._become_original().start()

    def _become_original(self) -> Any:
        settings, step = {name: getattr(self, name) for name in _SETTINGS}, self.step_num
        vars(self).clear()
        self.__class__ = _original
        _original.__init__(self, **settings)
        self.step_num = step
        return self

    def prepare_trace(self) -> None:
        """There is nothing to do before `start_trace`."""

    def start_trace(self) -> None:
        self.start()

    def stop_trace(self) -> None:
        self.stop()

    def export_chrome_trace(self, path: Path, use_python_export: bool = False) -> None:
        super().export_chrome_trace(path)

    def export_memory_timeline(self, path: Path, device: str | None = None) -> None:
        _warn("no memory timeline is written; 'sidetrace report' draws one from the trace")


# Frameworks choose their arguments by the signature.
functools.update_wrapper(profile.__new__, _profile.profile.__init__)


def _ignore_in_graphs(variables: Any) -> None:
    """Dynamo ignores a class of this table if it is `torch.profiler.profile`."""
    variables.supported_ctx_manager_classes[profile] = None


def replace_torch_profiler() -> None:
    """Not in its own module, whose classes refer to the original by that name."""
    torch.profiler.profile = profile  # type: ignore[misc]
    purpose = "Ignoring a profiler in compiled code"
    when_imported("torch._dynamo.variables.torch", purpose, _ignore_in_graphs)
