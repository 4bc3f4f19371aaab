"""Small traces in Kineto's form, made for the tests, and the real ones beside the repository."""

import json
from pathlib import Path

import pytest

from jobs import ROOT

HOST = 4242


def shared_trace(name):
    path = ROOT.parent / "shared" / "traces" / name
    if not path.exists():
        pytest.skip("needs the traces in ../shared")
    return path


def span(name, ts, dur, cat="cpu_op", pid=HOST, tid=HOST, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def sampled(frames, ts, dur, state="running", tid=HOST):
    """The spans of one stack, given outermost first, that a thread had for that long."""
    row = {"cat": "python_sample", "tid": 20_000_000 + tid}
    return [
        span(f"[{state}]", ts, dur, samples=max(dur // 1000, 1), **row),
        *(span(frame, ts, dur, **row) for frame in reversed(frames)),
    ]


def arrow(number, source, target, cat="ac2g"):
    return [
        {"ph": phase, "bp": "e", "cat": cat, "name": cat, "id": number}
        | {key: event[key] for key in ("pid", "tid", "ts")}
        for phase, event in (("s", source), ("f", target))
    ]


def launched(name, correlation, launch_ts, ts, dur, launch_dur=5):
    launch = span(f"launch {name}", launch_ts, launch_dur, "cuda_runtime", correlation=correlation)
    kernel = span(name, ts, dur, "kernel", 0, 7, device=0, stream=7, correlation=correlation)
    return [kernel, launch, *arrow(correlation, launch, kernel)]


def stepping_events():
    """Steps 1 to 3, each 100 us from N * 100, whose kernels run during the step after."""
    events = [
        {
            "ph": "M",
            "name": "process_name",
            "pid": HOST,
            "tid": 0,
            "ts": 0,
            "args": {"name": "python"},
        },
        {
            "ph": "M",
            "name": "thread_name",
            "pid": HOST,
            "tid": HOST,
            "ts": 0,
            "args": {"name": "main"},
        },
    ]
    for step in (3, 1, 2):
        ts, external = step * 100, {"External id": step}
        events += [
            span(f"ProfilerStep#{step}", ts, 100, "user_annotation"),
            span(f"forward {step}", ts + 10, 50, "user_annotation", **external),
            span(f"forward {step}", ts + 119, 45, "gpu_user_annotation", 0, 7, **external),
            *launched(f"long {step}", 10 * step, ts + 20, ts + 120, 30),
            *launched(f"short {step}", 10 * step + 1, ts + 30, ts + 160, 2),
        ]
    return events


def write(path, events, **members):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(members | {"traceEvents": events}))
    return path
