"""scenarios.py DEVICE NAME: one job of the trial. It leaves its traces and result.json here.

DEVICE is the module with the class Device. checks.py judges what the job leaves.
"""

import contextlib
import ctypes
import faulthandler
import importlib
import json
import os
import statistics
import sys
import threading
import time
from pathlib import Path

import sidetrace  # before torch, as under `sidetrace run`

STEPS, TOGGLES, REPEATS, SOAK_CAPTURES = 3, 20, 3, 50
LAUNCHES, LAUNCH_ROUNDS, TIMED_STEPS = 2000, 5, 20
SPIN_SECONDS = float(os.environ.get("TRIAL_SPIN_SECONDS", "3"))
BUSY_CAPTURES = int(os.environ.get("TRIAL_BUSY_CAPTURES", "1000"))
COPY_SIZE, MESSAGE_SIZE = 2**29, 4096


class Profiler:
    """Captures with sidetrace, and tells the recorder, if there is one, what it does."""

    def __init__(self, gpu):
        self.gpu, self.captures, self.recorder = gpu, 0, None
        if log := os.environ.get("TRIAL_LOG"):
            self.recorder = ctypes.CDLL(os.environ["SIDETRACE_CUPTI"])
            self.recorder.recorder_open.restype = ctypes.c_bool
            everything = "TRIAL_EVERYTHING" in os.environ
            assert self.recorder.recorder_open(gpu.cupti().encode(), log.encode(), everything)

    def mark(self, kind, argument=None):
        if self.recorder:
            self.recorder.recorder_mark(kind.encode(), json.dumps(argument).encode())

    def start(self, **request):
        self.mark("capture", request)
        self.capture = sidetrace.capture(output=f"{self.captures}.json", **request)
        self.captures += 1
        self.capture.wait_for("collect")
        self.mark("open")

    def stop(self):
        self.mark("stop")
        self.capture.stop()

    def finish(self, in_graph=False):
        """Goes on making calls meanwhile, as a job would. Some fail in a stream capture."""
        while self.capture.report.outcome is None:
            self.gpu.negate()
            in_graph or self.gpu.is_busy()
            time.sleep(0.01)
        report = self.capture.wait()
        if self.recorder:
            events = json.loads(Path(report.output).read_text())["traceEvents"]
            work = sum(e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset") for e in events)
            reason = report.sources["cuda"].reason
            self.mark("report", {"outcome": report.outcome, "reason": reason, "work": work})

    @contextlib.contextmanager
    def recording(self, **request):
        self.gpu.synchronize()
        self.start(**request)
        yield
        self.stop()
        self.finish()

    @contextlib.contextmanager
    def paused(self):
        self.mark("pause")
        with sidetrace.paused("gpu"):
            yield
        self.mark("resume")


class Oracle:
    """The same captures with torch.profiler."""

    def __init__(self, gpu):
        self.gpu, self.captures = gpu, 0

    def recording(self, activities="all", **_):
        self.gpu.synchronize()
        self.captures += 1
        return self.gpu.torch_profiler(f"{self.captures - 1}.json", activities == "all")


def warm(action):
    for _ in range(3):
        action()
    return action


def eager(gpu, profiler):
    warm(gpu.train)
    with profiler.recording(memory=True):
        for batch in gpu.batches(STEPS):
            gpu.train(batch)


def memory(gpu, profiler):
    with profiler.recording(memory=True):
        for _ in range(STEPS):
            gpu.train(getattr(gpu, "batch", 1))
        facts = gpu.ask_for_too_much()
    return {"facts": facts, "snapshot": sidetrace.snapshot().wait().output}


def compiled(gpu, profiler):
    step = warm(gpu.compiled_step())
    with profiler.recording():
        for _ in range(STEPS):
            step()


def earlier_graph(gpu, profiler):
    warm(lambda: gpu.cos(gpu.sin()))
    with gpu.graph() as replay:
        gpu.cos(gpu.sin())
    for _ in range(REPEATS):
        with profiler.recording():
            replay()


def graph_in_window(gpu, profiler):
    expected = gpu.cos(gpu.sin()).tolist()
    with profiler.recording():
        with gpu.graph() as replay:
            inside = gpu.cos(gpu.sin())
        replay()
    profiler.start()
    gpu.sin()
    with gpu.graph() as replay_second:  # to destroy the first now would break the capture
        half = gpu.sin()
        profiler.stop()
        profiler.finish(in_graph=True)
        across = gpu.cos(half)
    replay_second()
    return {"is_right": [inside.tolist() == expected, across.tolist() == expected]}


def nccl(gpu, profiler):
    all_reduce = warm(gpu.collective(MESSAGE_SIZE))
    with profiler.recording():
        for _ in range(STEPS):
            all_reduce()


def toggles_and_long_work(gpu, profiler):
    spin, copy = gpu.spinner(), gpu.copier(COPY_SIZE)
    warm(lambda: (gpu.sin(), gpu.cos(), copy()))
    with profiler.recording():
        for _ in range(TOGGLES):
            gpu.sin()
            with profiler.paused():
                gpu.cos()
                time.sleep(SPIN_SECONDS / 30)  # long enough for tracing to be switched off
    was_busy = []
    for is_spin_inside in (True, False):  # in the second, only a copy is awaited
        gpu.synchronize()
        is_spin_inside or spin(SPIN_SECONDS)
        profiler.start()
        is_spin_inside and spin(SPIN_SECONDS)
        was_busy.append(gpu.is_busy())
        copy()
        profiler.stop()
        was_busy.append(gpu.is_busy())
        profiler.finish()
    return {"was_busy": was_busy, "spin_seconds": SPIN_SECONDS}


def tiny_buffer(gpu, profiler):
    spin = gpu.spinner()
    warm(lambda: (gpu.sin(), gpu.negate()))
    with profiler.recording(buffer_size="128KiB", activities="kernel"):
        spin(SPIN_SECONDS / 3)  # so that no buffer can come back
        for _ in range(LAUNCHES):
            gpu.negate()
    with profiler.recording():
        gpu.sin()


def soak(gpu, profiler):
    poll, must_end, polls = gpu.poller(), threading.Event(), []

    def watchdog():
        while not must_end.wait(0.001):
            polls.append(poll())

    warm(gpu.sin)
    thread = threading.Thread(target=watchdog, daemon=True)
    thread.start()
    for _ in range(SOAK_CAPTURES):
        with profiler.recording():
            seen = len(polls)
            gpu.sin()
            while len(polls) < seen + 2:
                time.sleep(0.001)
    must_end.set()
    thread.join()


def busy_soak(gpu, _):
    """Captures begin and end while other threads copy and launch, as in any training job."""
    must_end, outcomes = threading.Event(), []

    def launch():
        while not must_end.is_set():
            gpu.copy_on_device()
            gpu.negate()

    threads = [threading.Thread(target=launch, daemon=True) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(BUSY_CAPTURES):
        request = {"duration": "2ms", "activities": "gpu", "sample_rate": "off"}
        report = sidetrace.capture(output="t.sidetrace", **request).wait()
        outcomes.append(report.message or report.outcome)
    sidetrace.capture(output="0.json", duration="100ms", activities="gpu").wait()
    must_end.set()
    for thread in threads:
        thread.join()
    return outcomes


def sin_after_others(gpu):
    """Where both tools register a clock, CUPTI 12.6 to 13.0 spoils a capture's first kernels."""
    for _ in range(10):
        gpu.negate()
    gpu.sin()


def torch_profiler_after(gpu, profiler):
    warm(gpu.sin)
    with profiler.recording():
        sin_after_others(gpu)
    with gpu.torch_profiler("after.json"):
        sin_after_others(gpu)


def torch_profiler_before(gpu, profiler):
    with gpu.torch_profiler("before.json"):
        gpu.sin()
    torch_profiler_after(gpu, profiler)


def profiler_range(gpu, _):
    warm(lambda: (gpu.sin(), gpu.cos()))
    gpu.synchronize()
    with gpu.profiler_range():
        gpu.sin()
    gpu.cos()


def costs(gpu, profiler):
    def median_seconds(action, rounds):
        def timed():
            gpu.synchronize()
            began = time.perf_counter()
            action()
            gpu.synchronize()
            return time.perf_counter() - began

        return statistics.median(timed() for _ in range(rounds))

    def launch_time():
        many = range(LAUNCHES)
        return median_seconds(lambda: [gpu.negate() for _ in many], LAUNCH_ROUNDS) / LAUNCHES

    def step_time():
        return median_seconds(gpu.train, TIMED_STEPS)

    launch_time(), step_time()
    launch, step = [launch_time()], [step_time()]
    with profiler.recording(activities="gpu"):
        launch.append(launch_time())
    with profiler.recording():
        step.append(step_time())
    return {"launch": [*launch, launch_time()], "step": [*step, step_time()]}


def main(device, name):
    faulthandler.enable()
    faulthandler.dump_traceback_later(float(os.environ["TRIAL_TIMEOUT"]) - 1)
    gpu = importlib.import_module(device).Device()
    profiler = (Oracle if "TRIAL_ORACLE" in os.environ else Profiler)(gpu)
    result = globals()[name](gpu, profiler)
    gpu.synchronize()
    Path("result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
