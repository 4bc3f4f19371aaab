"""The names of `torch_xla.debug.profiler`. Traces are XSpace files, where XProf looks for them."""

import contextlib
import importlib
import sys

from sidetrace.xla._annotations import StepTrace, Trace, trace_me
from sidetrace.xla._client import trace, trace_detached
from sidetrace.xla._local import start_trace, stop_trace
from sidetrace.xla._server import start_server

__all__ = [
    "StepTrace",
    "Trace",
    "start_server",
    "start_trace",
    "stop_trace",
    "trace",
    "trace_detached",
    "trace_me",
]

# A script may rely on the original's import to add the device "xla" to PyTorch.
if "torch" in sys.modules and "jax" not in sys.modules:
    with contextlib.suppress(ImportError):
        importlib.import_module("torch_xla.debug.profiler")
