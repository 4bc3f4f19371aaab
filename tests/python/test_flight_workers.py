"""Workers' samples in the flight recorder's snapshots."""

import json
import os
import signal
from pathlib import Path

import pytest

from jobs import SIDETRACE, cli_json, finish, script, tell, wait_until
from stack_jobs import line_of, stop, thread_files
from traces import end, load


def frames_at(trace, function, mark):
    place = f"{function.__name__}.py:{line_of(function, mark)})"
    return [span for span in trace.spans(category="python_sample") if span["name"].endswith(place)]


def snapshot_of(trigger):
    def find():
        traces = (load(path) for path in Path().glob("*.json.gz"))
        return next((each for each in traces if each.report["flight"]["trigger"] == trigger), None)

    return wait_until(find)


def loading(method, stall):
    import pathlib
    import sys
    import threading
    import time

    import torch

    import sidetrace

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 30

        def __getitem__(self, index):
            if index == 20:
                threading.Event().wait(stall)  # stalls
            return torch.ones(2)

    Rows.__qualname__ = "Rows"
    globals()["Rows"] = Rows
    if method is None:  # a spawned worker needs only the class
        return
    path = pathlib.Path(__file__)
    path.write_text(path.read_text() + f"else:\n    loading(None, {stall})\n")
    options = {"multiprocessing_context": method, "persistent_workers": True}
    loader = torch.utils.data.DataLoader(Rows(), num_workers=1, **options)
    batches = iter(loader)
    next(batches)
    sidetrace.start_flight(**{"on_slow_step": "1s"} if stall else {"on_hang": "3s"})
    sidetrace.step()
    for _ in batches:  # loads
        time.sleep(0.002)
        sidetrace.step()
    sys.stdin.read()


@pytest.mark.usefixtures("_addon")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_hang_holds_the_line_where_a_worker_is_stuck(spawn, method):
    job = spawn(*script(loading, method, None))
    trace = snapshot_of("hang")
    stuck = frames_at(trace, loading, "stalls")
    assert {span["pid"] for span in stuck} - {job.pid} == {stuck[0]["pid"]}
    # It reaches the snapshot's end, although that sample was not over.
    ours = [span for span in trace.spans(category="python_sample") if span["pid"] == job.pid]
    assert end(stuck[-1]) >= max(map(end, ours)) - 1000
    assert trace.report["sources"]["children"]["reason"] == "not_in_ring"
    assert not list(Path().glob("*.workers-*"))
    ours, theirs = (f"at loading.py:{line_of(loading, mark)} in" for mark in ("loads", "stalls"))
    _, first, second, *_ = trace.report["flight"]["message"].split(". ")
    assert first.startswith(f"Thread {job.pid} is {ours} loading, calling __next__ (dataloader.py:")
    assert second.startswith(f"Worker {stuck[0]['pid']} is {theirs} __getitem__, calling wait (")
    assert second.endswith("waiting for a lock")


@pytest.mark.usefixtures("_addon")
def test_a_slow_step_holds_a_workers_stall_that_is_over(spawn):
    job = spawn(*script(loading, "fork", 3))
    stalls = frames_at(snapshot_of("slow_step"), loading, "stalls")
    assert sum(span["dur"] for span in stalls) > 900_000
    assert job.pid not in {span["pid"] for span in stalls}


def with_a_worker():
    """The worker runs each line of the standard input, and the rank those that begin with `!`."""
    import json
    import multiprocessing
    import os
    import sys
    import time

    import sidetrace

    def spin(seconds, depth=0):
        if depth > 0:
            return spin(seconds, depth - 1)  # spins
        deadline = time.thread_time() + seconds
        while time.thread_time() < deadline:
            pass
        return None

    def serve():
        while True:
            theirs.send(eval(theirs.recv(), names))  # serves

    names = {"os": os, "sidetrace": sidetrace, "spin": spin}
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()
    for line in sys.stdin:
        result = eval(line[1:], names) if line[0] == "!" else ours.send(line) or ours.recv()
        print(json.dumps(result), flush=True)


@pytest.fixture
def pair(spawn):
    def start(*flags):
        job = spawn(SIDETRACE, "run", "--flight", *flags, "--", *script(with_a_worker))
        return job, tell(job, "os.getpid()")

    return start


def look_back(last="1h"):
    (report,) = cli_json("capture", "--last", last, "-o", "t.json", status=None)
    return report, load("t.json")


def has_sampler(pid):
    return "sidetrace-stack\n" in thread_files(pid, "comm").values()


def test_a_worker_keeps_its_samples_through_a_capture(pair, client):
    job, worker = pair()
    wait_until(lambda: has_sampler(worker))
    capture = client("--until-stopped", "-o", "live.json")
    wait_until(lambda: cli_json("status")[0]["stage"] == "collect")
    tell(job, "spin(0.3, 3)")
    cli_json("stop")
    assert json.loads(finish(capture)[0])["outcome"] == "complete"
    for trace in (load("live.json"), look_back()[1]):
        assert {span["pid"] for span in frames_at(trace, with_a_worker, "spins")} == {worker}


def test_a_look_back_leaves_out_a_workers_earlier_samples(pair):
    job, worker = pair()
    wait_until(lambda: has_sampler(worker))
    tell(job, "spin(0.2, 3)")
    assert frames_at(look_back()[1], with_a_worker, "spins")
    tell(job, "spin(1)")
    _, trace = look_back("0.3s")
    assert frames_at(trace, with_a_worker, "serves")
    assert not frames_at(trace, with_a_worker, "spins")


def test_a_stopped_worker_is_named_and_not_waited_for(pair):
    _, worker = pair()
    stop(worker)
    report, _ = look_back()
    assert report["outcome"] == "partial"
    assert f"pid {worker}: it is stopped" in report["sources"]["worker_samples"]["message"]
    os.kill(worker, signal.SIGCONT)
    wait_until(lambda: frames_at(look_back()[1], with_a_worker, "serves"))
    assert not list(Path().glob("*.workers-*"))


def test_a_worker_samples_only_while_its_rank_does(pair):
    job, worker = pair("--flight-sample-rate", "off")
    assert not look_back()[1].spans(category="python_sample")
    assert not has_sampler(worker)
    tell(job, "!sidetrace.start_flight(sample_rate=200)")
    wait_until(lambda: frames_at(look_back()[1], with_a_worker, "serves"))
