"""What samples of Python's stacks cost, beside py-spy's; and their memory, for SAMPLES_MINUTES.

One job is timed with a sampler on and then at once with it off, a thousand times over, by the wall
clock. Two processes would differ by more than there is to find.
The capture holds nothing but samples, and the control is one without them. The samplers' own time
and rates come from a run without breaks.
"""

import contextlib
import ctypes
import itertools
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from reporting import MIB, SIDETRACE, Samples, judge, show
from turns import Step

MINUTES = float(os.environ.get("SAMPLES_MINUTES", "10"))
PAIRS_SECONDS = float(os.environ.get("SAMPLES_PAIRS_SECONDS", "100"))  # for each case
FREE_SECONDS = 4
TIMED_STEPS = 3  # longer than the time between two samples
TARGETS = {1000: 0.02, 100: 0.005}
PY_SPY = str(Path(SIDETRACE).with_name("py-spy"))
PR_SET_PTRACER = 0x59616D61

Figures = dict[str, float]
Sampler = Callable[[], contextlib.AbstractContextManager[object]]


def cpu_seconds(pid: int, name: str = "") -> float:
    """Of the process's threads whose names begin so."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    chosen = (task for task in tasks if (task / "comm").read_text().startswith(name))
    return sum(int((task / "schedstat").read_text().split()[0]) for task in chosen) / 1e9


@contextlib.contextmanager
def with_sidetrace(rate: int) -> Iterator[Figures]:
    import sidetrace

    output, figures = f"{os.getpid()}.sidetrace", Figures()
    request: dict[str, Any] = {"activities": "cpu_instant_event", "sample_rate": rate or "off"}
    with sidetrace.record(output=output, **request) as capture:
        before = cpu_seconds(os.getpid(), "sidetrace-stack")
        yield figures
        figures["seconds"] = cpu_seconds(os.getpid(), "sidetrace-stack") - before
    report = capture.wait()
    os.remove(output)
    if rate:
        counts = re.findall(r"\d+", report.sources["samples"].message or "")
        if report.outcome != "complete" or len(counts) < 3:
            sys.exit(f"a run without samples does not count: {report}")
        figures["samples"] = int(counts[0])


@contextlib.contextmanager
def py_spy_running(rate: int, figures: Figures) -> Iterator[int]:
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getpid()))  # and so its children
    output = f"{os.getpid()}.folded"
    command = [PY_SPY, "record", "--nonblocking", "--format", "raw", "--output", output]
    command += ["--rate", str(rate), "--pid", str(os.getpid())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy:
        assert spy.stdout
        if "Sampling process" not in spy.stdout.readline():
            sys.exit("py-spy could not attach")
        before = cpu_seconds(spy.pid)
        yield spy.pid
        figures["seconds"] = cpu_seconds(spy.pid) - before
        spy.send_signal(signal.SIGCONT)
        spy.send_signal(signal.SIGINT)
        figures["samples"] = int(re.findall(r"Samples: (\d+)", spy.communicate()[0])[0])
    os.remove(output)


@contextlib.contextmanager
def with_py_spy(rate: int) -> Iterator[Figures]:
    figures = Figures()
    with py_spy_running(rate, figures):
        yield figures


@contextlib.contextmanager
def resumed(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGCONT)
    yield
    os.kill(pid, signal.SIGSTOP)


def time_steps(step: Step, settling_steps: int) -> float:
    for _ in range(settling_steps):
        step()
    began = time.perf_counter()
    for _ in range(TIMED_STEPS):
        step()
    return time.perf_counter() - began


def added_shares(step: Step, sampler: Sampler) -> list[float]:
    """py-spy first makes up for the samples that it missed, and ours fills its cache."""
    shares: list[float] = []
    deadline = time.monotonic() + PAIRS_SECONDS
    while len(shares) < 2 or time.monotonic() < deadline:
        with sampler():
            sampled = time_steps(step, TIMED_STEPS + 2)
        shares.append(sampled / time_steps(step, 1) - 1)
    return shares


def run_freely(step: Step, sampler: contextlib.AbstractContextManager[Figures]) -> Figures:
    with sampler as figures:
        began = time.monotonic()
        while (seconds := time.monotonic() - began) < FREE_SECONDS:
            step()
    return {"cpu": figures["seconds"] / seconds, "rate": figures["samples"] / seconds}


def overhead() -> tuple[Samples, dict[str, Figures]]:
    from workload import make_step

    step = make_step()
    shares = {"a capture without samples": added_shares(step, partial(with_sidetrace, 0))}
    free = {}
    for rate in TARGETS:
        ours, theirs = f"sidetrace, {rate} Hz", f"py-spy, {rate} Hz"
        shares[ours] = added_shares(step, partial(with_sidetrace, rate))
        with py_spy_running(rate, {}) as pid:
            shares[theirs] = added_shares(step, partial(resumed, pid))
        free[ours] = run_freely(step, with_sidetrace(rate))
        free[theirs] = run_freely(step, with_py_spy(rate))
    return shares, free


def resident_memory() -> list[int]:
    """Once a second. Each function has its own name and file, and runs for about a sample."""
    import sidetrace

    sidetrace.start_flight(ring_size="2M", sample_rate=1000)
    numbers, sizes = itertools.count(), []
    for _ in range(max(round(60 * MINUTES), 2)):
        began = time.monotonic()
        while time.monotonic() < began + 1:
            name = f"made_{next(numbers)}"
            source = f"def {name}(): sum(range(50_000))\n{name}()"
            names: dict[str, Any] = {}
            exec(compile(source, f"{'directory/' * 20}{name}.py", "exec"), names)
            names.clear()
        pages = Path("/proc/self/statm").read_text().split()[1]
        sizes.append(int(pages) * os.sysconf("SC_PAGESIZE"))
    return sizes


def in_fresh_process(part: str) -> Any:
    return json.loads(subprocess.check_output([sys.executable, __file__, part]))


def show_share(name: str, shares: list[float]) -> float:
    """With the standard error of the median, as the quartiles give it."""
    low, middle, high = statistics.quantiles(shares)
    error = 0.93 * (high - low) / len(shares) ** 0.5
    print(f"  {name:<44}{100 * middle:>10.2f} %  (+-{100 * error:.2f}, {len(shares)} pairs)")
    return middle


def measure_overhead() -> bool:
    shares, free = in_fresh_process("overhead")
    print("Added to the training thread's step by samples")
    added = {name: show_share(name, values) for name, values in shares.items()}
    for name, figures in free.items():
        print(f"  {name}: {figures['cpu']:.1%} of a core itself; reached {figures['rate']:.0f} Hz")
    results = []
    for rate, target in TARGETS.items():
        ours, theirs = added[f"sidetrace, {rate} Hz"], added[f"py-spy, {rate} Hz"]
        results.append(judge(f"at most {target:.1%} at {rate} Hz", ours <= target))
        results.append(judge(f"less than py-spy --nonblocking at {rate} Hz", ours < theirs))
    return all(results)


def measure_memory() -> bool:
    sizes = in_fresh_process("memory")
    tenth, middle = max(len(sizes) // 10, 1), len(sizes) // 2
    print(f"Resident memory over {MINUTES:g} minutes of ever-new code objects")
    first = show("after a second", sizes[:1], 1 / MIB, "MiB")
    halfway = show("halfway", sizes[middle : middle + tenth], 1 / MIB, "MiB")
    last = show("at the end", sizes[-tenth:], 1 / MIB, "MiB")
    return judge(
        "within 12 MiB of the start, and 1 MiB of halfway",
        last - first < 12 * MIB and last - halfway < MIB,
    )


def measure() -> bool:
    return all([measure_overhead(), measure_memory()])


if __name__ == "__main__":
    print(json.dumps(overhead() if sys.argv[1] == "overhead" else resident_memory()))
