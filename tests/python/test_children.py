"""Child processes appear in their parent's trace; and what each step cost its thread."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from jobs import cli, cli_json, obedient_job, report_from, result_of, status_of, tell, wait_until
from test_plugins import build as build_plugin
from traces import COMPLETE, load, verdict


def pool_of_workers(method, is_early, output="t.json", is_joined=False):
    import multiprocessing

    import sidetrace

    def make_pool():
        context = multiprocessing.get_context(method)
        is_up = context.Barrier(3)  # a worker that is killed while it starts counts as a loss
        pool = context.Pool(2, exec, ["import sidetrace; is_up.wait()", {"is_up": is_up}])
        is_up.wait()
        return pool

    if is_early:
        pool = make_pool()
        pool.map(exec, ["import sidetrace; sidetrace.instant('before')"] * 8, 1)
    with sidetrace.record(output=output) as capture:
        with pool if is_early else make_pool() as workers:  # which ends them with SIGTERM
            item = "import gc, sidetrace\nwith sidetrace.span('item'): gc.collect(0)"
            workers.map(exec, [item] * 8, 1)
            if is_joined:
                workers.close()
                workers.join()
        sidetrace.instant("parent")
    return capture.wait()


@pytest.mark.parametrize("is_joined", [True, False])
@pytest.mark.parametrize("is_early", [True, False])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_made_before_or_during_the_capture(method, is_early, is_joined):
    report = result_of(pool_of_workers, method, is_early, "t.json", is_joined)
    trace = load("t.json")
    assert (verdict(report), report["events"]) == (COMPLETE, 9)
    assert report["sources"]["children"]["status"] == "ok"
    assert Counter(trace.names()) == {"item": 8, "parent": 1}
    named = {row["pid"] for row in trace.of_phase("M") if row["name"] == "process_name"}
    assert {span["pid"] for span in trace.spans("item")} <= named - {report["pid"]}
    assert len({span["args"]["External id"] for span in trace.spans("item")}) == 8
    assert not list(Path().glob("t.json.*"))


def test_a_journal_holds_its_children_and_reads_up_to_any_cut():
    assert result_of(pool_of_workers, "fork", False, "t.sidetrace")["events"] == 9
    whole = Path("t.sidetrace").read_bytes()
    counts = []
    for length in [*range(len(whole) // 3, len(whole), 97), len(whole)]:
        Path("cut.sidetrace").write_bytes(whole[:length])
        cli("convert", "cut.sidetrace", "-o", "t.json")
        counts.append(len(load("t.json").recorded()))
    assert (counts, counts[-1]) == (sorted(counts), 9)


def loads_annotated_items():
    import select
    import sys

    import torch

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            with torch.profiler.record_function("item"):
                return torch.ones(2).neg()

    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    while not select.select([sys.stdin], [], [], 0)[0]:
        list(torch.utils.data.DataLoader(Items(), num_workers=2, multiprocessing_context="fork"))
        optimizer.step()


@pytest.mark.usefixtures("_addon")
def test_data_loader_workers_are_captured_from_outside_and_are_not_listed(launch):
    job = launch(loads_annotated_items)
    wait_until(lambda: status_of(job)["step"])
    (report,) = cli_json("capture", "--steps", "2", "--warmup-steps", "1")
    trace = load(report["output"])
    assert verdict(report) == COMPLETE
    assert (len(trace.spans("item")), len(trace.spans("aten::neg"))) == (16, 16)
    assert len({span["pid"] for span in trace.spans("item")} - {job.pid}) == 4
    assert len(cli_json("ls")) == 1


START_CHILD = (
    "import subprocess as s; child = s.Popen([sys.executable, *sys.argv], stdin=-1, stdout=-1)"
)


def tell_child(job, line):
    send = f"child.stdin.write({line + os.linesep!r}.encode()); child.stdin.flush()"
    tell(job, f"{send}; child.stdout.readline()")


def test_toggles_reach_children_and_ranks_are_left_alone(launch):
    job = launch(obedient_job)
    tell(job, START_CHILD)
    tell_child(job, "result = 1")
    tell(job, "begin(output='t.json')")
    tell_child(job, "sidetrace.instant('on')")
    tell(job, "sidetrace.toggle(False)")
    child = tell(job, "result = child.pid")
    wait_until(lambda: cli_json("status", "--pid", child)[0]["paused"])
    tell_child(job, "sidetrace.instant('off')")
    tell(job, "capture.stop(); capture.wait()")
    assert load("t.json").names() == ["on"]
    tell_child(job, "work(1)")
    tell(job, "begin(output='t.json')")
    tell_child(job, "work(1)")
    assert tell(job, "capture.stop(); result = capture.wait()")["events"] == 0


def test_a_child_that_cannot_take_part_is_reported(launch, client):
    job = launch(obedient_job)
    tell(job, START_CHILD)
    tell_child(job, "result = 1")
    os.kill(tell(job, "result = child.pid"), signal.SIGSTOP)
    report = report_from(client("--pid", job.pid, "--duration", "1ms"), 3)
    assert (report["outcome"], report["sources"]["children"]["reason"]) == ("partial", "incomplete")


def awkward_worker(case):
    import multiprocessing
    import os
    import threading

    import sidetrace

    context = multiprocessing.get_context("fork")
    is_up, may_go = context.Event(), context.Event()

    def emit():
        is_up.set()
        may_go.wait()
        sidetrace.instant("wanted")

    def after_its_end():
        threading.main_thread().join()
        emit()

    def with_a_child():
        sidetrace.step()
        child = context.Process(target=emit)
        child.start()
        child.join()

    def start(target):
        worker = context.Process(target=target)
        worker.start()
        return worker

    if case == "forked in a pause":
        with sidetrace.paused():
            worker = start(emit)
        is_up.wait()
    elif case == "closes descriptors":
        worker = start(lambda: (os.closerange(3, 256), emit()))
        is_up.wait()
    with sidetrace.record(output="t.json") as capture:
        if case == "outlives its finalizers":
            worker = start(lambda: threading.Thread(target=after_its_end).start())
        elif case == "steps and has a child":
            worker = start(with_a_child)
        may_go.set()
        worker.join()
    return capture.wait()


@pytest.mark.parametrize(
    ("case", "outcome"),
    [
        ("forked in a pause", "complete"),
        ("steps and has a child", "complete"),
        ("closes descriptors", "partial"),
        ("outlives its finalizers", "partial"),
    ],
)
def test_an_awkward_workers_event_is_kept_or_reported(case, outcome):
    assert result_of(awkward_worker, case)["outcome"] == outcome
    assert load("t.json").names() == ["wanted"] * (outcome == "complete")


def test_captures_that_follow_at_once_each_have_the_workers():
    def job():
        import multiprocessing

        import sidetrace

        captures = []
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(sidetrace.instant, ["before"] * 8, 1)
            for number in range(20):
                with sidetrace.record(output=f"{number}.json") as capture:
                    pool.map(sidetrace.instant, ["item"] * 4, 1)
                captures.append(capture)
            return [[capture.wait().outcome, capture.wait().events] for capture in captures]

    assert result_of(job) == [["complete", 4]] * 20


def test_a_childs_first_event_in_a_signal_handler_starts_no_thread():
    def job():
        import ctypes
        import os
        import signal

        import sidetrace

        library = ctypes.CDLL(sidetrace._native.__file__)
        with sidetrace.record(output="t.json") as capture:
            if os.fork() == 0:
                ctypes.CDLL(None).signal(signal.SIGUSR1, library.sidetrace_instant)
                signal.raise_signal(signal.SIGUSR1)
                os._exit(len(os.listdir("/proc/self/task")))
            threads = os.waitstatus_to_exitcode(os.wait()[1])
        return threads, capture.wait().outcome

    assert result_of(job) == [1, "partial"]


def blocked_worker(method):
    import multiprocessing
    import sys

    code = "def stuck_here():\n    print(flush=True); lock.acquire(); lock.acquire()\n"
    code += "import threading; lock = threading.Lock(); stuck_here()"
    multiprocessing.get_context(method).Process(target=exec, args=[code, {}], daemon=True).start()
    sys.stdin.read()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_blocked_child_shows_where_it_waits(launch, method):
    launch(blocked_worker, method).stdout.readline()
    cli("capture", "--stacks", "--duration", "50ms", "-o", "t.json")
    (call,) = [span for span in load("t.json").spans() if "stuck_here" in span["name"]]
    assert call["args"]["clipped"]


def test_each_step_says_what_it_cost_its_thread():
    def job():
        import mmap
        import time

        import sidetrace

        with sidetrace.record(output="t.json", steps=3) as capture:
            sidetrace.step()
            time.sleep(0.2)
            sidetrace.step()
            began = time.thread_time()
            while time.thread_time() < began + 0.05:
                pass
            sidetrace.step()
            pages = mmap.mmap(-1, 2**27)
            for at in range(0, len(pages), 4096):
                pages[at] = 1
            for _ in range(2):  # the resident size is read in the background
                events = capture.report.events
                sidetrace.instant("tick")
                while capture.report.events == events:
                    pass
            sidetrace.step()
        return capture.wait()

    result_of(job)
    asleep, busy, faulting = (step["args"] for step in load("t.json").step_spans())
    assert asleep["thread CPU ns"] < 50_000_000 <= busy["thread CPU ns"]
    assert asleep["voluntary switches"] >= 1
    assert faulting["minor faults"] >= 64 > busy["minor faults"]
    assert faulting["resident bytes"] - asleep["resident bytes"] > 2**26
    assert {"involuntary switches", "major faults"} < set(busy)


def worker_whose_journal_fails(fault):
    import contextlib
    import multiprocessing
    import os
    import pathlib
    import resource
    import time

    import sidetrace

    def journals():
        for entry in pathlib.Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if ".children/" in os.readlink(entry) and entry.stat().st_size > 0:
                    yield int(entry.name)

    def work():
        sidetrace.instant("kept")
        while not (found := list(journals())):
            time.sleep(0.001)
        if fault == "closed":
            os.close(found[0])
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
        sidetrace.instant("lost")

    with sidetrace.record(output="t.json") as capture:
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    return capture.wait()


@pytest.mark.parametrize("fault", ["closed", "too large"])
def test_a_worker_that_cannot_write_its_journal_is_reported(fault):
    report = result_of(worker_whose_journal_fails, fault)
    assert "lost" not in load("t.json").names()
    assert report["outcome"] == "partial"
    assert "could not write its journal" in report["sources"]["children"]["message"]


def worker_that_ends_as_it_joins(ending):
    import multiprocessing
    import os
    import signal
    from pathlib import Path

    import sidetrace

    context = multiprocessing.get_context("fork")
    is_up = context.Event()

    def work():
        if ending == "has finished":
            sidetrace._native.finish()
        is_up.set()
        while not Path("join-is-held").exists() and not Path("go").exists():
            pass  # so that it sleeps only once it is ending
        while ending.startswith("SIG"):
            pass
        if ending in ("_exit", "has finished"):
            os._exit(0)

    def is_asleep_or_gone():
        return Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()[0] in "SZ"

    worker = context.Process(target=work)
    worker.start()
    is_up.wait()
    Path("hold-join").touch()
    capture = sidetrace.capture(output="t.json")
    while not Path("join-is-held").exists() and capture.report.stage != "collect":
        pass
    Path("go").touch()
    if ending.startswith("SIG"):
        os.kill(worker.pid, getattr(signal, ending))
    while not is_asleep_or_gone():
        pass
    Path("hold-join").unlink()
    worker.join()
    capture.wait_for("collect")
    capture.stop()
    return capture.wait()


@pytest.mark.parametrize("ending", ["returns", "has finished", "SIGTERM"])
def test_a_worker_that_ends_in_good_order_as_it_joins_is_no_loss(faults, ending):
    assert verdict(result_of(worker_that_ends_as_it_joins, ending, env=faults)) == COMPLETE


@pytest.mark.parametrize("ending", ["_exit", "SIGKILL"])
def test_a_worker_that_dies_as_it_joins_is_reported(faults, ending):
    report = result_of(worker_that_ends_as_it_joins, ending, env=faults)
    assert report["outcome"] == "partial"
    assert "did not save their last events" in report["sources"]["children"]["message"]


def worker_that_exits_before_its_window(plugin, has_fixed_start):
    import multiprocessing
    from pathlib import Path

    import sidetrace

    context = multiprocessing.get_context("fork")
    is_up, may_go = context.Event(), context.Event()

    def work():
        sidetrace.load_plugin(plugin)
        is_up.set()
        may_go.wait()
        sidetrace.instant("unrecorded")

    worker = context.Process(target=work)
    worker.start()
    is_up.wait()
    sidetrace.step()
    start = {"start_step": 2} if has_fixed_start else {}
    capture = sidetrace.capture(output="t.json", **start)
    while not Path("preparing").exists():
        pass
    if has_fixed_start:  # which waits for no worker
        sidetrace.step()
    may_go.set()
    worker.join()
    capture.wait_for("collect")
    capture.stop()
    return capture.wait()


@pytest.mark.parametrize(("has_fixed_start", "reason"), [(False, None), (True, "late")])
def test_a_worker_that_exits_before_its_window_is_a_loss_only_in_the_parents(
    has_fixed_start, reason
):
    plugin = build_plugin("./stuck.so", "-DSTUCK")
    report = result_of(worker_that_exits_before_its_window, plugin, has_fixed_start)
    assert report["sources"]["children"]["reason"] == reason
    assert report["outcome"] == ("partial" if reason else "complete")


def test_a_childs_first_event_after_its_end_is_reported():
    def job():
        import os

        import sidetrace

        with sidetrace.record(output="t.json") as capture:
            if os.fork() == 0:
                sidetrace._native.finish()
                sidetrace.instant("lost")
                os._exit(0)
            os.wait()
        return capture.wait()

    assert result_of(job)["outcome"] == "partial"
    assert load("t.json").names() == []


def worker_with_a_late_source(plugin, stage, lives_on):
    import multiprocessing
    import time
    from pathlib import Path

    import sidetrace

    context = multiprocessing.get_context("fork")
    is_up, may_go = context.Event(), context.Event()

    def work():
        sidetrace.load_plugin(plugin)
        while not Path("preparing").exists() and not Path("toggled").exists():
            with sidetrace.paused():
                time.sleep(0.002)
            time.sleep(0.002)
        is_up.set()
        may_go.wait()

    capture = sidetrace.capture(output="t.json", warmup_steps=1)
    capture.wait_for("ready")
    sidetrace.step()
    if stage == "collect":
        sidetrace.step()
    capture.wait_for(stage)
    worker = context.Process(target=work)
    worker.start()
    is_up.wait()
    if lives_on:
        sidetrace.step()
    may_go.set()
    worker.join()
    sidetrace.step()
    capture.stop()
    return capture.wait()


@pytest.mark.parametrize(
    ("flag", "stage", "lives_on", "told"),
    [
        ("-USTUCK", "warmup", False, None),
        ("-USTUCK", "warmup", True, None),
        ("-USTUCK", "collect", False, "It started after the window had opened"),
        ("-DSTUCK", "warmup", False, None),
        ("-DSTUCK", "warmup", True, "It had not started when the window closed"),
        ("-DCUT_XSPACE", "warmup", True, "Its XSpace is damaged"),
    ],
)
def test_a_workers_late_source_is_a_loss_only_in_the_parents_window(flag, stage, lives_on, told):
    report = result_of(worker_with_a_late_source, build_plugin("./late.so", flag), stage, lives_on)
    assert report["outcome"] == ("partial" if told else "complete")
    assert not told or told in report["message"]


def test_a_worker_that_starts_after_the_window_stays_out(faults):
    def job():
        import multiprocessing
        from pathlib import Path

        import sidetrace

        with sidetrace.record(output="storage/t.json") as capture:
            Path("nobody-waits").touch()
            Path("stalled").touch()  # so that the parent cannot withdraw its request
            while Path("nobody-waits").exists():
                pass
        worker = multiprocessing.get_context("fork").Process(target=Path("stalled").unlink)
        worker.start()
        worker.join()
        return capture.wait()

    report = result_of(job, env=faults)
    assert verdict(report) == COMPLETE
    assert "children" not in report["sources"]
