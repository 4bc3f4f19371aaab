"""The sampler: threads' states, shares of time, rates, and Pythons that it cannot read."""

import contextlib
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import sidetrace
from jobs import SIDETRACE, cli, cli_json, result_of, run, script, wait_until
from sampled import counts_in, stretches
from sampling import (
    IS_FREE_THREADED,
    IS_KNOWN,
    known,
    nap,
    running,
    sampled_until,
    spin,
    trace_of,
    with_gil,
)
from traces import end, load, start


@known
def test_each_kind_of_wait_has_its_state():
    def expect(state, function, release):
        with running(function, release) as thread:
            sampled_until(lambda each: (each.tid, each.state) == (thread.native_id, state))

    def sleep():
        while not done.is_set():
            time.sleep(0.05)

    done = threading.Event()
    expect("sleeping", sleep, done.set)
    done = threading.Event()
    expect("waiting for a lock", done.wait, done.set)
    reader, writer = os.pipe()
    expect("waiting for a file or pipe", lambda: os.read(reader, 1), lambda: os.close(writer))
    os.close(reader)
    one, other = socket.socketpair()
    with one:
        expect("waiting for a socket or pipe", lambda: one.recv(1), other.close)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        expect("waiting for a subprocess", child.wait, child.stdin.close)


@contextlib.contextmanager
def spinning():
    def spin_until_done():
        while not done:
            pass

    done = []
    with running(spin_until_done, lambda: done.append(True)) as thread:
        yield thread


@known
def test_a_thread_that_computes_runs_and_holds_the_gil():
    with spinning() as thread:
        sampled_until(
            lambda each: (
                (each.tid, each.state) == (thread.native_id, "running")
                and ("holds GIL" in each.span["args"]) != IS_FREE_THREADED
            )
        )


@known
@with_gil
def test_a_thread_beside_it_waits_for_the_gil():
    with spinning() as thread:
        sampled_until(
            lambda each: (
                (each.tid, each.state) == (thread.native_id, "waiting for the GIL")
                and "holds GIL" not in each.span["args"]
            ),
            lambda: spin(0.05),
        )


@known
def test_a_thread_whose_cpu_is_taken_waits_for_a_cpu(spawn):
    one_cpu = {min(os.sched_getaffinity(0))}
    rival = spawn(sys.executable, "-c", "while True: pass")
    os.sched_setaffinity(rival.pid, one_cpu)
    with spinning() as thread:
        os.sched_setaffinity(thread.native_id, one_cpu)
        sampled_until(
            lambda each: (each.tid, each.state) == (thread.native_id, "waiting for a CPU")
        )


@known
def test_each_line_gets_its_share_of_the_time():
    def call_much():
        for _ in range(20_000):
            max(map(abs, (1, 2)), key=lambda each: each)

    def loop():
        for _ in range(20):
            times = [time.perf_counter()]
            times.append(spin(0.012) or time.perf_counter())
            times.append(time.sleep(0.006) or time.perf_counter())
            times.append(call_much() or time.perf_counter())
            times.append(sum(range(200_000)) and time.perf_counter())
            for part in range(4):
                true[first_line + part] += times[part + 1] - times[part]

    def shares_agree():
        nonlocal samples
        for stretch in stretches(trace_of(loop).samples):
            for line in (each.line for each in stretch.frames if each[:2] == ("loop", __file__)):
                sampled[line] += float(stretch.span["dur"])
                samples += stretch.samples
        errors = (sampled[line] / sampled.total() - true[line] / true.total() for line in true)
        return samples >= 1000 and all(abs(error) <= 0.03 for error in errors)

    first_line = loop.__code__.co_firstlineno + 3
    true, sampled, samples = Counter(), Counter(), 0
    wait_until(shares_agree)  # more samples cure chance, but no bias


@known
def test_code_that_takes_the_address_of_other_code_has_its_own_name():
    def make_and_call():
        for number in range(40):
            names = {"spin": spin}
            exec(f"def made_{number:02}(): spin(0.01)", names)
            addresses.append(id(names[f"made_{number:02}"].__code__))
            with sidetrace.span(f"made_{number:02}"):
                names.pop(f"made_{number:02}")()

    def is_mostly_right():
        trace = trace_of(make_and_call)
        for stretch in stretches(trace.samples):
            for name in (each for each in stretch.functions if each.startswith("made_")):
                (truth,) = trace.spans(name)
                inside = min(end(truth), end(stretch.span)) - max(start(truth), start(stretch.span))
                times.update(right=max(inside, 0), all=stretch.span["dur"])
        return times["right"] > 0.7 * float(times["all"])

    addresses, times = [], Counter()
    wait_until(is_mostly_right)
    assert len(set(addresses)) < len(addresses) or IS_FREE_THREADED  # where only a collection frees


@known
def test_rows_have_the_names_of_the_threads_and_samples_are_no_events():
    def work():
        with sidetrace.span("work"):
            nap()

    def titles():
        trace = trace_of(work)
        assert trace.report["events"] == 1
        shown = sum(each.samples for each in stretches(trace.samples))
        assert not shown or shown <= counts_in(trace.report)[0]  # a late sampler has no counts
        return {trace.row_title(span) for span in trace.samples}

    done = threading.Event()
    with running(done.wait, done.set, name="lädt") as thread:
        expected = {f"thread {os.getpid()} (MainThread) samples"}
        expected.add(f"thread {thread.native_id} (lädt) samples")
        wait_until(lambda: expected <= titles())


@known
def test_a_pause_has_no_samples():
    def before():
        nap()

    def during():
        nap()

    def after():
        nap()

    def work():
        before()
        with sidetrace.paused():
            during()
        after()

    def seen():
        found = {name for each in stretches(trace_of(work).samples) for name in each.functions}
        return found & {"before", "during", "after"}

    wait_until(lambda: seen() == {"before", "after"})


@known
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_is_sampled_into_its_parents_trace(method):
    def job(method):
        import json
        import multiprocessing
        import time

        import sidetrace

        loading = "import sidetrace, time\nsidetrace.instant('up')\ndef load(): time.sleep(0.01)\n"
        source = loading + "while True: load()"
        worker = multiprocessing.get_context(method).Process(target=exec, args=(source, {}))
        worker.daemon = True
        worker.start()
        while True:
            with sidetrace.record(output="t.json") as capture:
                time.sleep(0.1)
            capture.wait()
            with open("t.json") as trace:
                events = json.load(trace)["traceEvents"]
            if any(event["name"].startswith("load (") for event in events):
                return worker.pid

    pid = result_of(job, method)
    found = [each for each in stretches(load("t.json").samples) if "load" in each.functions]
    assert {(each.pid, each.tid, each.frames[-1].line) for each in found} == {(pid, pid, 3)}


@pytest.mark.parametrize("rate", ["off", 0, False])
def test_samples_can_be_turned_off(rate):
    trace = trace_of(nap, sample_rate=rate)
    assert (trace.samples, "samples" in trace.report["sources"]) == ([], False)


@known
def test_a_small_buffer_is_left_to_the_events():
    trace = trace_of(nap, buffer_size="64K")
    assert (trace.samples, trace.report["sources"]["samples"]["reason"]) == ([], "small_buffer")


@pytest.mark.parametrize(
    ("rate", "message"),
    [(-1, "range|negative"), (10_001, "10000 Hz"), ("fast", "or off"), (0.5, "whole number")],
)
def test_a_bad_rate_is_refused(rate, message):
    with pytest.raises(ValueError, match=f"sample_rate: .*({message})"):
        sidetrace.capture(sample_rate=rate)
    assert "sample" in cli("capture", "--sample-rate", rate, status=2).stderr
    assert "sample" in cli("run", "--flight", "--flight-sample-rate", rate, "true", status=2).stderr


@known
def test_a_low_rate_is_not_exceeded():
    began = time.monotonic()
    trace = trace_of(lambda: time.sleep(0.5), sample_rate=20)
    own = sum(each.samples for each in stretches(trace.samples) if each.tid == os.getpid())
    assert own <= 1 + 20 / 0.75 * (time.monotonic() - began)


def flying(ending):
    """Ends once a snapshot shows that it has been sampled, if it is to be."""
    import os
    import pathlib
    import time

    import sidetrace

    def last_words():
        time.sleep(0.3)

    while True:
        sidetrace.instant("alive")
        last_words()
        report = sidetrace.capture(last="1m", output="t.json").wait()
        if "samples" not in report.sources or "last_words (" in pathlib.Path("t.json").read_text():
            return os.kill(os.getpid(), ending) if ending else None


def fly(*flags, ending=0):
    command = [SIDETRACE, "run", "--flight", "--flight-output", "out", *flags, "--"]
    run([*command, *script(flying, ending)], status=-ending)


@known
@pytest.mark.parametrize(("flags", "rate"), [([], 100), (["--flight-sample-rate", "10"], 10)])
def test_the_flight_recorder_samples_at_its_own_rate(flags, rate):
    began = time.monotonic()
    fly(*flags)
    samples = sum(each.samples for each in stretches(load("t.json").samples))
    assert 0 < samples <= 2 + rate / 0.75 * (time.monotonic() - began)


def test_the_flight_recorder_can_do_without_samples():
    fly("--flight-sample-rate", "off")
    assert load("t.json").samples == []


@known
def test_a_crash_dump_has_samples():
    fly(ending=signal.SIGKILL.value)
    (path,) = wait_until(lambda: list(Path("out").glob("*.json*")))
    trace = load(path)
    assert any("last_words" in each.functions for each in stretches(trace.samples))
    assert set(trace.names()) == {"alive"}


def test_the_stand_in_for_torch_profiler_takes_no_samples():
    def job():
        from sidetrace.torch import profile, record_function

        with profile() as profiler, record_function("work"):
            pass
        profiler.export_chrome_trace("t.json")

    if not importlib.util.find_spec("torch"):
        pytest.skip("this needs PyTorch")
    run(script(job))
    trace = load("t.json")
    assert (trace.samples, "samples" in trace.report["sources"]) == ([], False)


@known
@pytest.mark.parametrize("seconds", [0.1, 2])  # the first has time for only one round
def test_the_rate_is_lowered_for_very_many_threads(seconds):
    def job(seconds):
        import threading
        import time

        import sidetrace

        for _ in range(1000):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        with sidetrace.record(output="t.sidetrace", sample_rate=10_000) as capture:
            time.sleep(seconds)
        return dict(capture.wait())

    report = wait_until(lambda: counts_in(each := result_of(job, seconds)) and each)
    samples, rate = counts_in(report)[:2]
    # A sample takes a system call, and no machine makes a million of those in 5% of a second.
    assert (report["outcome"], samples >= 900, rate < 1000) == ("complete", True, True)


@known
def test_samples_of_a_stack_that_cannot_be_read_are_discarded_and_counted():
    def job():
        import ctypes
        import gc
        import time

        import sidetrace

        def spin():
            until = time.monotonic() + 0.3
            while time.monotonic() < until:
                pass

        def damage(code):
            kind = ctypes.c_void_p.from_address(id(code) + object.__basicsize__ - 8)
            spin()
            kind.value = id(object)
            spin()
            kind.value = id(type(spin.__code__))
            spin()

        def victim():
            damage(victim.__code__)

        gc.disable()
        with sidetrace.record(output="t.json"):
            victim()

    def discarded():
        run(script(job))
        trace = load("t.json")
        shown = sum(span["args"].get("discarded", 0) for span in trace.samples if "args" in span)
        assert not shown or shown <= counts_in(trace.report)[2]
        assert trace.report["outcome"] == "complete"
        return shown

    wait_until(discarded)


def source_of_samples(is_misled):
    import sys

    if is_misled:
        real = sys._getframe
        sys._getframe = lambda depth=0: real(depth + 2)
    import sidetrace

    with sidetrace.record(output="t.json") as capture:
        sidetrace.instant("recorded")
    report = capture.wait()
    return report.outcome, report["sources"]["samples"]


def test_a_python_that_cannot_be_read_has_no_samples_and_says_why():
    outcome, source = result_of(source_of_samples, IS_KNOWN)
    assert (outcome, source["status"], source["reason"]) == (
        *("complete", "unavailable", "unknown_python"),
    )
    assert ("Reinstall sidetrace" if IS_KNOWN else "3.10 to 3.14") in source["message"]
    trace = load("t.json")
    assert (trace.names(), trace.samples) == (["recorded"], [])


def test_doctor_says_whether_there_are_samples():
    Path("torch.py").write_text("raise ImportError(name='torch')")  # which is slow to check
    checks = {check["name"]: check for check in cli_json("doctor", status=None)}
    assert checks["samples"]["status"] == ("ok" if IS_KNOWN else "unavailable")
    assert IS_KNOWN or "3.10 to 3.14" in checks["samples"]["message"]


@pytest.mark.skipif(not IS_FREE_THREADED, reason="this Python has a GIL")
def test_a_free_threaded_job_stays_free_of_the_gil():
    def job():
        import sys
        import threading

        import sidetrace

        def work():
            for _ in range(5000):
                with shared:
                    sidetrace.on_log(lambda *_: None)

        shared = sidetrace.span("shared")
        with sidetrace.record(output="t.json", stacks=True) as capture:
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        return sys._is_gil_enabled(), capture.wait().sources["python"].reason

    result = cli("run", "--", *script(job))
    assert json.loads(result.stdout) == [False, "free_threaded"]
    spans = load("t.json").spans("shared")
    assert (len(spans), any("unfinished" in span["args"] for span in spans)) == (20_000, False)


@known
def test_hard_work_for_the_sampler_breaks_nothing():
    run([sys.executable, Path(__file__).with_name("sampler_stress.py"), 3])
