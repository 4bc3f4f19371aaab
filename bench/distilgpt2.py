"""What a capture, the flight recorder and torch.profiler add to a step of distilgpt2's training.

That is less than a shared host's speed changes from one step to the next. So two forks of one job
take a step at the same time on one core, one of them profiled, and then swap. A sample is the
geometric mean of those two ratios of CPU time, background threads included. The figure is the mean
with the highest and lowest tenth trimmed, and its 95% interval comes from the bootstrap.

A capture of one step, ours or the peer's, counts from its start until its JSON is written.
"""

import contextlib
import importlib
import json
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

from reporting import MIB, judge
from turns import Step

# With their samples. The control has no profiler on either side, so its interval should hold 0.
SAMPLED = "capture with samples"
CASES = {"control": 12, "flight recorder": 36, "capture": 24, SAMPLED: 12, "torch.profiler": 24}


@contextlib.contextmanager
def with_flight_recorder() -> Iterator[None]:
    import sidetrace

    sidetrace.start_flight(sample_rate="off")  # samples.py measures those
    yield
    report = sidetrace.capture(last_steps=1, output=f"{os.getpid()}.sidetrace").wait()
    if report.dropped or report.events < 1000:
        sys.exit(f"a run that lost events does not count: {report}")
    os.remove(f"{os.getpid()}.sidetrace")
    sidetrace.stop_flight()


def captured(step: Step, sample_rate: int | str = "off") -> None:
    import sidetrace

    with sidetrace.record(output=f"{os.getpid()}.json", sample_rate=sample_rate) as capture:
        step()
    report = capture.wait()
    if report.outcome != "complete" or report.dropped or report.events < 1000:
        sys.exit(f"a run that lost events does not count: {report}")


def under_torch_profiler(step: Step) -> None:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        step()
    profiler.export_chrome_trace(f"{os.getpid()}.json")


TAKERS: dict[str, Callable[[Step], object]] = {
    "capture": captured,
    SAMPLED: partial(captured, sample_rate=1000),
    "torch.profiler": under_torch_profiler,
}


def take_steps(
    step: Step, case: str, side: int, barrier: Barrier, results: "SimpleQueue[object]"
) -> None:
    importlib.import_module("sidetrace")  # as under `sidetrace run`
    b"1".ljust(4000 * MIB)  # grows the heap now, and not by chance in a timed step
    step()
    seconds = []
    for profiled_side in CASES[case] * [0, 1]:
        own_case = case if profiled_side == side else "control"
        with with_flight_recorder() if own_case == "flight recorder" else contextlib.nullcontext():
            barrier.wait()
            began = time.process_time()
            TAKERS.get(own_case, lambda step: step())(step)
            seconds.append(time.process_time() - began)
            barrier.wait()
    results.put((side, seconds))


def run_pair(step: Step, case: str) -> list[list[float]]:
    context = multiprocessing.get_context("fork")
    shared = context.Barrier(2, timeout=120), context.SimpleQueue()
    sides = [
        context.Process(target=take_steps, args=(step, case, side, *shared)) for side in (0, 1)
    ]
    for side in sides:
        side.start()
    for side in sides:
        side.join()
    if any(side.exitcode for side in sides):
        sys.exit(1)
    return [seconds for _, seconds in sorted(shared[1].get() for _ in sides)]


def main() -> None:
    from workload import make_distilgpt2_step

    step = make_distilgpt2_step()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(json.dumps({case: run_pair(step, case) for case in CASES}))


def trimmed_mean(values: list[float]) -> float:
    cut = len(values) // 10
    return statistics.mean(sorted(values)[cut : len(values) - cut])


def measure() -> bool:
    runs = json.loads(subprocess.check_output([sys.executable, __file__]))
    print(
        f"Added to a step of distilgpt2, which takes {statistics.median(runs['control'][0]):.2f} s"
    )
    highs, means_of = {}, {}
    for case in CASES:
        ratios = [one / other for one, other in zip(*runs[case], strict=True)]
        added = [math.sqrt(ratios[at] / ratios[at + 1]) - 1 for at in range(0, len(ratios), 2)]
        means = sorted(trimmed_mean(random.choices(added, k=len(added))) for _ in range(2000))
        highs[case], means_of[case] = means[-50], trimmed_mean(added)
        interval = f"{means[50]:+.2%} to {means[-50]:+.2%}"
        print(f"  {case:<44}{trimmed_mean(added):>+10.2%}  (95%: {interval})")
    share = means_of["capture"] / means_of["torch.profiler"]
    return judge(
        f"without samples, a capture adds at most half of the peer's ({share:.2f})", share <= 0.5
    ) & judge(
        "the flight recorder under 1%, at the interval's upper end", highs["flight recorder"] < 0.01
    )


if __name__ == "__main__":
    main()
