"""Jobs far outside the usual, and the promises about waiting, memory and idling."""

import os
from pathlib import Path

import pytest

from jobs import cli_json, finish, obedient_job, result_of, status_of, tell, wait_until
from traces import load, verdict

MEMORY_BOUND = 64 * 2**20


def extreme(case, output):
    import contextlib
    import resource
    import threading
    import time

    import sidetrace

    def work(barrier=None):
        with sidetrace.span("work"):
            if barrier:
                barrier.wait()

    def run_threads(count, *arguments):
        threads = [threading.Thread(target=work, args=arguments) for _ in range(count)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))

    def in_batches(count, size, batch):
        """A machine that starves the drain must not decide the outcome."""
        for done in range(0, count, size):
            batch(range(done, done + size))
            while capture.report.events < done and capture.report.outcome is None:
                time.sleep(0.001)

    def short_threads():
        in_batches(10_000, 500, lambda batch: [run_threads(1) for _ in batch])

    def live_threads():
        run_threads(256, threading.Barrier(256))

    def names():
        in_batches(10**6, 10**5, lambda batch: [sidetrace.instant(f"name {n}") for n in batch])

    def nesting():
        with contextlib.ExitStack() as stack:
            for _ in range(10_000):
                stack.enter_context(sidetrace.span("work"))

    def never_ended():
        in_batches(200_000, 10**5, lambda b: [sidetrace.span("work").__enter__() and 0 for _ in b])

    def long_run():
        in_batches(5 * 10**6, 10**5, lambda batch: [sidetrace.instant("work") for _ in batch])

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with sidetrace.record(output=output) as capture:
        locals()[case]()
    return capture.wait(), 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


@pytest.mark.parametrize(
    ("case", "events", "rows"),
    [("short_threads", 10_000, None), ("live_threads", 256, 256), ("nesting", 10_000, 1)],
)
def test_many_threads_and_deep_nesting(case, events, rows):
    report, memory = result_of(extreme, case, "t.json")
    spans = load("t.json").spans("work")
    assert (verdict(report), len(spans)) == (("complete", "done", None), events)
    assert rows in (None, len({span["tid"] for span in spans}))
    assert memory < MEMORY_BOUND


def test_spans_that_never_end():
    report, memory = result_of(extreme, "never_ended", "t.json")
    spans = load("t.json").spans("work")
    assert (report["outcome"], len(spans)) == ("complete", 200_000)
    assert all(span["args"]["unfinished"] for span in spans)
    assert memory < MEMORY_BOUND


def test_a_million_names():
    report, memory = result_of(extreme, "names", "t.json")
    assert (report["outcome"], report["events"]) == ("complete", 10**6)
    with open("t.json") as trace:
        numbers = [int(line.split('"name ')[1].split('"')[0]) for line in trace if '"name ' in line]
    assert numbers == list(range(10**6))
    assert memory < MEMORY_BOUND


def test_a_long_capture_stays_in_its_buffer():
    report, memory = result_of(extreme, "long_run", "t.sidetrace")
    assert (report["outcome"], report["events"]) == ("complete", 5 * 10**6)
    assert memory < MEMORY_BOUND


def test_more_threads_than_chunks_is_a_counted_loss(launch):
    job = launch(obedient_job)
    tell(
        job, "import threading as t; gate = t.Barrier(64); begin(output='t.json', buffer_size='8K')"
    )
    tell(job, "all = [t.Thread(target=lambda: (work(1, 1), gate.wait())) for _ in range(64)]")
    report = tell(job, "[each.start() for each in all]; result = capture.wait()")
    assert (report["reason"], report["dropped"] > 0) == ("buffer_full", True)
    assert len(load("t.json").spans("work")) == report["events"]
    assert report["events"] in (7, 8)  # a garbage collection may take the main thread a chunk


def test_the_trace_is_written_while_the_job_holds_the_gil(launch):
    job = launch(obedient_job)
    tell(job, "import ctypes; begin(output='t.json.gz'); work(30_000); held = ctypes.PyDLL(None)")
    job.stdin.write("capture.stop(); held.pause()\n")
    job.stdin.flush()
    wait_until(lambda: status_of(job)["capture"]["outcome"] == "complete")
    assert cli_json("summary", "t.json.gz")[0]["operators"][0]["calls"] == 300_000


def test_no_thread_wakes_between_captures(job):
    def wake_ups():
        tasks = [task for task in Path(f"/proc/{job.pid}/task").iterdir() if task.name != main]
        lines = [line for task in tasks for line in (task / "status").read_text().splitlines()]
        return [line for line in lines if line.startswith("voluntary_ctxt")]

    def job_turns():
        status = Path(f"/proc/{job.pid}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    def is_quiet_for_a_thousand_steps():
        before, began = wake_ups(), job_turns()
        wait_until(lambda: job_turns() > began + 1000)
        return wake_ups() == before != []

    main = str(job.pid)
    cli_json("capture")
    # The job's, the server, the controller, and the source of samples with its sampler.
    wait_until(lambda: len(os.listdir(f"/proc/{job.pid}/task")) == 5)  # the drain has gone
    wait_until(is_quiet_for_a_thousand_steps)


@pytest.mark.parametrize("step", ["clock-ahead", "clock-behind"])
@pytest.mark.parametrize("clock", ["cycles", "monotonic"])
def test_a_stepped_wall_clock_changes_no_duration(launch, faults, step, clock):
    job = launch(obedient_job, env=faults | {"SIDETRACE_CLOCK": clock})
    tell(job, "begin(output='t.json', duration='30m'); span = sidetrace.span('across')")
    began = tell(job, "a = time.monotonic(); span.__enter__(); result = a, time.monotonic()")
    wait_until(lambda: status_of(job)["capture"]["events"])
    wall = tell(job, "result = time.time()")
    Path(step).touch()
    assert abs(tell(job, "work(1); result = time.time()") - wall) > 3000
    wait_until(lambda: status_of(job)["capture"]["events"] == 11)
    ended = tell(job, "a = time.monotonic(); span.__exit__(); result = a, time.monotonic()")
    assert tell(job, "capture.stop(); result = capture.wait()")["reason"] == "stopped"
    seconds = float(load("t.json").spans("across")[0]["dur"]) / 1e6
    assert ended[0] - began[1] - 1e-3 <= seconds <= ended[1] - began[0] + 1e-3
    finish(job)


def beside_torch_profiler():
    import torch

    import sidetrace

    def theirs():
        profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        profile.start()
        return profile

    def ours():
        capture = sidetrace.capture(output="t.sidetrace")
        capture.wait_for("collect")
        return capture

    def count(profiler):
        if isinstance(profiler, sidetrace.Capture):
            return profiler.wait().outcome == "complete" and profiler.report.events
        return len(profiler.events())

    matrix = torch.ones(2, 2)
    counts = {}
    # A capital starts a profiler and a small letter stops it, with one operator after each.
    for order in ("TtSs", "SsTt", "TSst", "STts", "TSts", "STst"):
        running = {}
        for letter in order:
            if letter.isupper():
                running[letter.lower()] = theirs() if letter == "T" else ours()
            else:
                running[letter].stop()
            matrix.neg()
        counts[order] = [count(running["t"]), count(running["s"])]
    return counts


@pytest.mark.usefixtures("_addon")
def test_torch_profiler_before_during_and_after():
    for order, counts in result_of(beside_torch_profiler).items():
        assert counts == [order.index(each) - order.index(each.upper()) for each in "ts"], order
