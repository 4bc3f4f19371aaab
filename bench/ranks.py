"""Captures up to 256 light ranks through one TCP port, and times `trace_detached`."""

import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import sidetrace
from reporting import MIB, SIDETRACE, build_program, judge, show, time_and_memory

COUNTS = (32, 64, 128, 256)
ROUNDS = 5


@contextlib.contextmanager
def job_of(count: int, spans_per_step: int = 100) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    rank = f"RANK=$n WORLD_SIZE={count} ./light_rank {spans_per_step}"
    launcher = f"for n in $(seq 0 {count - 1}); do {rank} & done; wait"
    command = [SIDETRACE, "run", "--listen", port, "sh", "-c", launcher]
    with subprocess.Popen(command, start_new_session=True) as job:
        try:
            listing = [SIDETRACE, "ls", "--hosts", port, "--json"]
            while (
                subprocess.run(listing, capture_output=True).stdout.count(b'"step_source"') < count
            ):
                time.sleep(0.1)
            yield port
        finally:
            os.killpg(job.pid, signal.SIGKILL)


def capture(port: str, count: int) -> tuple[float, float]:
    """The command's seconds and peak bytes."""
    command = [SIDETRACE, "capture", "--hosts", port, "--steps", "3", "-o", "traces", "--json"]
    with open("reports", "wb") as output:
        seconds, peak = time_and_memory(command, output)
    reports = list(map(json.loads, Path("reports").read_text().splitlines()))
    windows = {(each["outcome"], each["first_step"], each["last_step"]) for each in reports}
    if len(reports) != count or len(windows) != 1:
        raise SystemExit(f"the ranks did not all record the same steps: {windows}")
    return seconds, peak


def time_detaching(port: str) -> float:
    began = time.perf_counter()
    future = sidetrace.trace_detached(f"localhost:{port}", "traces", duration_ms=1)
    seconds = time.perf_counter() - began
    future.result()
    return seconds


def measure() -> bool:
    build_program("light_rank")
    print("Three steps of 50 ms on every rank, through one port")
    medians = []
    for count in COUNTS:
        with job_of(count) as port:
            times, memories = zip(*(capture(port, count) for _ in range(ROUNDS)), strict=True)
        medians.append(
            (
                show(f"{count} ranks, time", times, 1, "s"),
                show(f"{count} ranks, the command's memory", memories, 1 / MIB, "MiB"),
            )
        )
    growths = [last / before for before, last in zip(*medians[-2:], strict=True)]
    met = judge("twice the ranks cost at most 2.3 times the time and memory", max(growths) < 2.3)
    print("The caller of trace_detached")
    with job_of(1) as port:
        detachings = [time_detaching(port) for _ in range(50)]
    show("the first call", detachings[:1], 1e3, "ms")
    show("later calls", detachings[1:], 1e3, "ms")
    return met & judge("under 1 ms", max(detachings[0], statistics.median(detachings)) < 1e-3)
