"""The time that sidetrace adds to a step, beside torch.profiler's and VizTracer's.

A run's figure is the median of its turns' differences from the unprofiled turns beside them.
sidetrace's own threads count until its journal is whole, while a peer's stop, where its events are
processed, is shown but does not count. The floor is what PyTorch and Python spend to call an
observer that does nothing. Samples are off, since no peer takes any; samples.py measures them.
"""

import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from reporting import Samples, judge, show
from turns import Case, Step, take_turns

WITHOUT = "sidetrace without memory"
RUNS = 3
IDLE_RUNS = 60  # forks differ by more than there is to find
# With the step that refills the caches, a run has 800,000 events.
STEPS_PER_TURN, TURNS, IDLE_TURNS = 4, 40, 12
# sidetrace's request, and torch.profiler's arguments.
OPTIONS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "plain": ({}, {}),
    "shapes": ({"shapes": True}, {"record_shapes": True}),
    "stacks": ({"stacks": True}, {"with_stack": True}),
    "memory": ({"memory": True}, {"profile_memory": True, "with_stack": True}),
}


@contextlib.contextmanager
def with_sidetrace(request: dict[str, Any], _: Step, is_paused: bool = False) -> Iterator[None]:
    import sidetrace

    output = f"{os.getpid()}.sidetrace"
    with (
        sidetrace.record(output=output, sample_rate="off", **request) as capture,
        sidetrace.paused() if is_paused else contextlib.nullcontext(),
    ):
        yield
    report = capture.wait()
    if report.outcome != "complete" or report.dropped or not (report.events or is_paused):
        sys.exit(f"a run that lost events does not count: {report}")
    os.remove(output)


@contextlib.contextmanager
def with_idle_sidetrace(step: Step, has_captured: bool) -> Iterator[None]:
    import sidetrace

    sidetrace.start_server()
    if has_captured:
        with with_sidetrace({"shapes": True, "stacks": True, "memory": True}, step):
            step()
    yield


@contextlib.contextmanager
def with_torch_profiler(arguments: dict[str, Any], _: Step) -> Iterator[None]:
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], **arguments):
        yield


@contextlib.contextmanager
def with_viztracer(_: Step) -> Iterator[None]:
    tracer = importlib.import_module("viztracer").VizTracer(verbose=0, register_global=False)
    tracer.start()
    yield
    tracer.stop()


def cases_of(row: str) -> dict[str, Case]:
    if row == "idle":
        return {
            "a second unprofiled job": contextlib.nullcontext,
            "idle": partial(with_idle_sidetrace, has_captured=False),
            "after a capture": partial(with_idle_sidetrace, has_captured=True),
        }
    request, arguments = OPTIONS.get(row, ({"activities": "python_function", "stacks": True}, {}))
    ours: dict[str, Case] = {
        "the floor": partial(with_sidetrace, request, is_paused=True),
        "sidetrace": partial(with_sidetrace, request),
    }
    if row == "calls":
        return ours | {"VizTracer": with_viztracer}
    if row == "memory":
        ours = {WITHOUT: partial(with_sidetrace, {})} | ours
    return ours | {"torch.profiler": partial(with_torch_profiler, arguments)}


def main(row: str) -> None:
    from workload import make_step

    step = make_step()
    runs, turns = (IDLE_RUNS, IDLE_TURNS) if row == "idle" else (RUNS, TURNS)
    cases = cases_of(row)
    figures: Samples = {}
    for _ in range(runs):
        run = take_turns(step, cases | {"step": contextlib.nullcontext}, STEPS_PER_TURN, turns)
        for name in cases:
            run[name] = [own - base for own, base in zip(run[name], run["step"], strict=True)]
        for name, values in run.items():
            figures.setdefault(name, []).append(statistics.median(values))
    print(json.dumps(figures))


def figures_of(row: str) -> tuple[Samples, float]:
    result = subprocess.run([sys.executable, __file__, row], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    figures = json.loads(result.stdout)
    print(f"Added step time: {row}")
    return figures, show("an unprofiled step", figures["step"], 1e3, "ms")


def measure_tiny(row: str, target: float) -> bool:
    figures, _ = figures_of(row)
    *_, peer = names = cases_of(row)
    *_, ours, theirs = (show(name, figures[name], 1e3, "ms") for name in names)
    others = show("sidetrace's own threads", figures["sidetrace, others"], 1e3, "ms")
    show(f"{peer}'s stop, per step", figures[f"{peer}, stop"], 1e3, "ms")
    if without := figures.get(WITHOUT):
        rest = statistics.median(without) + statistics.median(figures[f"{WITHOUT}, others"])
        print(f"  memory itself adds {(ours + others - rest) / theirs:.2f} of the peer's")
    return judge(
        f"at most {target} of the peer's ({(ours + others) / theirs:.2f};"
        f" {ours / theirs:.2f} on the job's thread alone)",
        ours + others <= target * theirs,
    )


def measure_idle() -> bool:
    figures, step = figures_of("idle")
    control, *names = cases_of("idle")
    show(control, figures[control], 1e3, "ms")
    added = [show(name, figures[name], 1e3, "ms") for name in names]
    others = [show(f"{name}, own threads", figures[f"{name}, others"], 1e3, "ms") for name in names]
    noise = max(step / 100, statistics.median(map(abs, figures[control])))
    return judge(
        "within 1%, or what two unprofiled jobs differ by", max(added) + max(others) <= noise
    )


def measure() -> bool:
    results = [measure_tiny(row, 0.5) for row in ("plain", "shapes", "stacks")]
    return all([*results, measure_tiny("memory", 0.33), measure_tiny("calls", 1), measure_idle()])


if __name__ == "__main__":
    main(sys.argv[1])
