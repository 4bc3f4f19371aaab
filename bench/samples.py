"""What samples of Python's stacks cost, beside py-spy's; and their memory, for SAMPLES_MINUTES.

Every case is in a capture that records no operators, so that only the sampling differs. A run's
figure is the median of its turns' differences from the unsampled turns beside them. A host's speed
changes by more than there is to find, so turns are one step long, and the control shows what is
left of that. Turns freeze a job, so the samplers' own time and rates come from a free one.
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
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from reporting import MIB, SIDETRACE, Samples, judge, show
from turns import Case, Step, take_turns

MINUTES = float(os.environ.get("SAMPLES_MINUTES", "10"))
# Two thirds of it are for our sampler, and a sixth for py-spy at each rate.
TURNS_SECONDS = float(os.environ.get("SAMPLES_TURNS_SECONDS", "240"))
FREE_SECONDS = 4
STEPS_PER_TURN, TURNS = 1, 60
TARGETS = {1000: 0.02, 100: 0.005}
PY_SPY = str(Path(SIDETRACE).with_name("py-spy"))
PR_SET_PTRACER = 0x59616D61

Figures = dict[str, float]


def cpu_seconds(pid: int, name: str = "") -> float:
    """Of the process's threads whose names begin so."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    chosen = (task for task in tasks if (task / "comm").read_text().startswith(name))
    return sum(int((task / "schedstat").read_text().split()[0]) for task in chosen) / 1e9


@contextlib.contextmanager
def with_sidetrace(rate: int, _: Step) -> Iterator[Figures]:
    import sidetrace

    output, figures = f"{os.getpid()}.sidetrace", Figures()
    request: dict[str, Any] = {"activities": "user_annotation", "sample_rate": rate or "off"}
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
def with_py_spy(rate: int, step: Step) -> Iterator[Figures]:
    """It is not frozen with the job, or it would make up for that in bursts."""
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getpid()))  # and so its children
    output, figures = f"{os.getpid()}.folded", Figures()
    command = [PY_SPY, "record", "--nonblocking", "--format", "raw", "--output", output]
    command += ["--rate", str(rate), "--pid", str(os.getpid())]
    with (
        with_sidetrace(0, step),
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spy,
    ):
        assert spy.stdout
        if "Sampling process" not in spy.stdout.readline():
            sys.exit("py-spy could not attach")
        before = cpu_seconds(spy.pid)
        yield figures
        figures["seconds"] = cpu_seconds(spy.pid) - before
        spy.send_signal(signal.SIGINT)
        figures["samples"] = int(re.findall(r"Samples: (\d+)", spy.communicate()[0])[0])
    os.remove(output)


def added_shares(step: Step, cases: dict[str, Case], seconds: float) -> Samples:
    shares: Samples = {name: [] for name in cases}
    deadline = time.monotonic() + seconds
    for runs in itertools.count(1):
        run = take_turns(step, cases | {"": partial(with_sidetrace, 0)}, STEPS_PER_TURN, TURNS)
        for name in cases:
            pairs = zip(run[name], run[""], strict=True)
            shares[name].append(statistics.median(own / base - 1 for own, base in pairs))
        if runs >= 2 and time.monotonic() > deadline:
            break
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
    ours = {f"sidetrace, {rate} Hz": partial(with_sidetrace, rate) for rate in TARGETS}
    theirs = {f"py-spy, {rate} Hz": partial(with_py_spy, rate) for rate in TARGETS}
    control: dict[str, Case] = {"a second unsampled job": partial(with_sidetrace, 0)}
    shares = added_shares(step, {**control, **ours}, TURNS_SECONDS * 2 / 3)
    for name, case in theirs.items():
        shares |= added_shares(step, {name: case}, TURNS_SECONDS / 6)
    return shares, {name: run_freely(step, case(step)) for name, case in (ours | theirs).items()}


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
    print(f"  {name:<44}{100 * middle:>10.2f} %  (+-{100 * error:.2f}, {len(shares)} runs)")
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
