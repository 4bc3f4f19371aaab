"""Capture a timeline of a running job, by steps or by time, without stalling it."""

from sidetrace import _native, _startup  # noqa: F401
from sidetrace._capture import Capture, CaptureError, capture, record
from sidetrace._dynolog import start_dynolog
from sidetrace._flight import snapshot, start_flight, stop_flight
from sidetrace._load import History, Table, Trace, View, load
from sidetrace._native import counter, instant, span, step
from sidetrace._process import load_plugin, on_log, on_stage, paused, start_server, toggle
from sidetrace._remote import trace, trace_detached
from sidetrace._report import FlightReport, Report, SourceReport, StageReport

__version__: str = _native.version

__all__ = [
    "Capture",
    "CaptureError",
    "FlightReport",
    "History",
    "Report",
    "SourceReport",
    "StageReport",
    "Table",
    "Trace",
    "View",
    "capture",
    "counter",
    "instant",
    "load",
    "load_plugin",
    "on_log",
    "on_stage",
    "paused",
    "record",
    "snapshot",
    "span",
    "start_dynolog",
    "start_flight",
    "start_server",
    "step",
    "stop_flight",
    "toggle",
    "trace",
    "trace_detached",
]

_native.note_instrumented()
