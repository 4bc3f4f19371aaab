"""The time that sidetrace adds to a step, beside torch.profiler's and VizTracer's.

A run's figure is the median of its turns' differences from the unprofiled turns beside them.
sidetrace's own threads count until its journal is whole, while a peer's stop, where its events are
processed, is shown but does not count. The floor is what PyTorch and Python spend to call an
observer that does nothing. No peer takes samples, so they are off except where a case says so.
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

from reporting import Samples, judge, show, workload
from turns import Case, Step, take_turns

WITHOUT = "sidetrace without memory"
SAMPLED = "sidetrace with samples"
FLOOR = "the floor"
CONTROL = "a second unprofiled job"
LIGHT, FULL = "the light flight recorder", "the flight recorder with operators"
RUNS = 3
# Forks differ by more than there is to find in these rows.
MANY_RUNS = {"idle": 60, "flight": 30, "plain": 15}
# With the step that refills the caches, a run has 800,000 events.
STEPS_PER_TURN, TURNS, IDLE_TURNS = 4, 40, 12
# Thawing a job wakes each of its threads, which in short turns would cost more than their work.
STEPS_PER_FLIGHT_TURN, FLIGHT_TURNS = 32, 8
STEPS_TO_FILL_THE_RING = 400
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
        sidetrace.record(output=output, **{"sample_rate": "off", **request}) as capture,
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
def with_flight_recorder(options: dict[str, Any], step: Step) -> Iterator[None]:
    import sidetrace

    sidetrace.start_flight(**options)
    for _ in range(0 if options else STEPS_TO_FILL_THE_RING):  # its first round also takes pages
        step()
    yield
    sidetrace.stop_flight()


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
            CONTROL: contextlib.nullcontext,
            "idle": partial(with_idle_sidetrace, has_captured=False),
            "after a capture": partial(with_idle_sidetrace, has_captured=True),
        }
    if row == "flight":
        return {
            CONTROL: contextlib.nullcontext,
            LIGHT: partial(with_flight_recorder, {"activities": "user_annotation"}),
            FULL: partial(with_flight_recorder, {}),
        }
    request, arguments = OPTIONS.get(row, ({"activities": "python_function", "stacks": True}, {}))
    ours: dict[str, Case] = {
        FLOOR: partial(with_sidetrace, request, is_paused=True),
        "sidetrace": partial(with_sidetrace, request),
    }
    if row == "calls":
        return ours | {"VizTracer": with_viztracer}
    if row == "plain":
        ours = {SAMPLED: partial(with_sidetrace, {"sample_rate": 1000})} | ours
    if row == "memory":
        ours = {WITHOUT: partial(with_sidetrace, {})} | ours
    return ours | {"torch.profiler": partial(with_torch_profiler, arguments)}


def main(row: str) -> None:
    from workload import make_step

    step = make_step()
    runs = int(os.environ.get("RUNS", MANY_RUNS.get(row, RUNS)))
    steps, turns = {
        "idle": (STEPS_PER_TURN, IDLE_TURNS),
        "flight": (STEPS_PER_FLIGHT_TURN, FLIGHT_TURNS),
    }.get(row, (STEPS_PER_TURN, TURNS))
    cases = cases_of(row)
    figures: Samples = {}
    for _ in range(runs):
        run = take_turns(step, cases | {"step": contextlib.nullcontext}, steps, turns)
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


def with_threads(figures: Samples, name: str) -> float:
    return statistics.median(figures[name]) + statistics.median(figures[f"{name}, others"])


def judge_plain(figures: Samples, theirs: float) -> bool:
    show(f"{SAMPLED}, own threads", figures[f"{SAMPLED}, others"], 1e3, "ms")
    over_floor = statistics.median(figures["sidetrace"]) / statistics.median(figures[FLOOR])
    sampled = with_threads(figures, SAMPLED) / theirs
    met = judge(
        f"at most 1.2 of the floor on the job's thread ({over_floor:.2f})", over_floor <= 1.2
    )
    return met & judge(f"with samples, at most 0.5 of the peer's ({sampled:.2f})", sampled <= 0.5)


def measure_tiny(row: str, target: float) -> bool:
    figures, _ = figures_of(row)
    *_, peer = names = cases_of(row)
    *_, ours, theirs = (show(name, figures[name], 1e3, "ms") for name in names)
    others = show("sidetrace's own threads", figures["sidetrace, others"], 1e3, "ms")
    show(f"{peer}'s stop, per step", figures[f"{peer}, stop"], 1e3, "ms")
    if WITHOUT in figures:
        alone = (ours + others - with_threads(figures, WITHOUT)) / theirs
        print(f"  memory itself adds {alone:.2f} of the peer's")
    met = SAMPLED not in figures or judge_plain(figures, theirs)
    return met & judge(
        f"at most {target} of the peer's ({(ours + others) / theirs:.2f};"
        f" {ours / theirs:.2f} on the job's thread alone)",
        ours + others <= target * theirs,
    )


def measure_flight() -> bool:
    figures, step = figures_of("flight")
    for name in cases_of("flight"):
        show(name, figures[name], 1e3, "ms")
        show("  its own threads", figures[f"{name}, others"], 1e3, "ms")
    operators = workload("probe", "trace.json")["events_per_step"]
    light, full = (with_threads(figures, name) for name in (LIGHT, FULL))
    print(f"  with operators: {full / step:.1%}, or {1e9 * full / operators:.0f} ns an operator")
    return judge(
        f"the light recorder adds at most 1.5% ({light / step:.2%})", light <= 0.015 * step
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
    results += [measure_tiny("memory", 0.33), measure_tiny("calls", 1)]
    return all([*results, measure_flight(), measure_idle()])


if __name__ == "__main__":
    main(sys.argv[1])
