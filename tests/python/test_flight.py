"""The flight recorder: looking back, its triggers, and what outlives a crash."""

import os
import platform
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

from jobs import (
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    obedient_job,
    result_of,
    run,
    script,
    tell,
    wait_until,
)
from traces import end, load, start, verdict


def saved(count=None):
    """The snapshots in the directory, oldest first, once there are that many."""
    wait_until(lambda: len(list(Path().glob("*.json.gz"))) >= (count or 0))
    return [load(path) for path in sorted(Path().glob("*.json.gz"), key=name_parts)]


def name_parts(path):
    """The time, trigger, step and rank."""
    pattern = r".*\.rank(\d+)\.(\w+)\.step(\d+)\.(\d+)\.pt\.trace\.json\.gz"
    rank, trigger, step, time = re.fullmatch(pattern, path.name).groups()
    return int(time), trigger, int(step), int(rank)


def names():
    return sorted(map(name_parts, Path().glob("*.json.gz")))


@pytest.fixture
def flying(spawn):
    def launch(*flags):
        job = spawn(SIDETRACE, "run", "--flight", *flags, "--", *script(obedient_job))
        tell(job, "pass")
        return job

    return launch


def fly(function, *arguments, flags=("--flight",), **options):
    return run([SIDETRACE, "run", *flags, "--", *script(function, *arguments)], **options)


def look_back(*flags, status=0):
    (report,) = cli_json("capture", *flags, "-o", "t.json", status=status)
    return report, load("t.json")


def test_the_last_steps_are_saved_while_recording_goes_on(flying):
    job = flying()
    for first in (15, 35):
        tell(job, "work(20); sidetrace.instant('in the unfinished step')")
        report, trace = look_back("--last-steps", "5")
        assert trace.steps() == list(range(first, first + 5))
        assert trace.names() == ["work"] * 50
        assert not any("clipped" in step["args"] for step in trace.step_spans())
        assert (report["outcome"], report["flight"]["trigger"]) == ("complete", "request")
    finish(job)
    assert [path.name for path in Path().glob("*.json*")] == ["t.json"]


def test_a_time_leaves_out_what_came_before_and_clips_what_was_open(flying):
    job = flying()
    tell(job, "sidetrace.instant('early'); span = sidetrace.span('long'); span.__enter__()")
    tell(job, "time.sleep(2.5); sidetrace.instant('late'); span.__exit__(None, None, None)")
    report, trace = look_back("--last", "2.4s")
    assert trace.names() == ["long", "late"]
    assert trace.spans("long")[0]["args"]["clipped"] is True
    assert "unfinished" not in trace.spans("long")[0]["args"]
    assert report["flight"]["reach_seconds"] > 2.5


def flood():
    import threading

    import sidetrace

    def quiet(may_end):
        with sidetrace.span("quiet"):
            pass
        has_spoken.set()
        may_end.wait()

    sidetrace.start_flight(ring_size="2MiB")
    has_spoken, may_end = threading.Event(), threading.Event()
    for event in (may_end, has_spoken):  # one lives on, and one has exited
        threading.Thread(target=quiet, args=(event,)).start()
    has_spoken.wait()
    handed_over = sidetrace.span("ended elsewhere")
    handed_over.__enter__()
    ender = threading.Thread(target=handed_over.__exit__, args=(None, None, None))
    ender.start()
    ender.join()
    with sidetrace.span("outer"):
        for _ in range(100):
            for _ in range(2000):
                with sidetrace.span("busy"):
                    pass
            sidetrace.step()
            sidetrace.capture(last="1us", output="pace.sidetrace").wait()  # lets the keeper run
        reports = [sidetrace.capture(last="1h", output="t.json").wait()]
        reports.append(sidetrace.capture(last_steps=2, output="steps.json").wait())
    may_end.set()
    return reports


def test_a_busy_thread_pushes_out_only_its_own_history():
    report, of_steps = result_of(flood)
    trace = load("t.json")
    assert verdict(report) == ("truncated", "collect", "ring_short")
    assert f"{report['flight']['reach_seconds']:.1f}"[:-1] in report["message"]
    counts = trace.counts("user_annotation")
    assert counts["quiet"] == 2
    assert end(*trace.spans("ended elsewhere")) < start(trace.spans("busy")[0])
    assert 30_000 < counts["busy"] < 2**21 / 32
    (outer,) = trace.spans("outer")
    assert (outer["args"]["clipped"], outer["args"]["unfinished"]) == (True, True)
    assert trace.steps() == list(range(trace.steps()[0], 100))
    assert "clipped" in trace.step_spans()[0]["args"]
    assert (of_steps["outcome"], load("steps.json").steps()) == ("complete", [98, 99])


def snapshots_while_threads_write():
    import threading

    import sidetrace

    def write(thread):
        number = 0
        while not must_end.is_set():
            with sidetrace.span(f"of {thread}", number=number, text=str(number) * (number % 7)):
                number += 1

    sidetrace.start_flight(ring_size="2MiB")
    must_end = threading.Event()
    threads = [threading.Thread(target=write, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    reports = [sidetrace.snapshot(f"NaN {n}").wait() for n in range(4)]
    must_end.set()
    return reports


def test_a_snapshot_has_no_torn_record():
    reports = result_of(snapshots_while_threads_write)
    assert [report["flight"]["message"] for report in reports] == [f"NaN {n}" for n in range(4)]
    for trace in (load(report["output"]) for report in reports):
        whole = [span["args"] for span in trace.spans() if "clipped" not in span["args"]]
        assert whole
        assert all(args["text"] == str(args["number"]) * (args["number"] % 7) for args in whole)
        for thread in range(3):
            numbers = [span["args"].get("number") for span in trace.spans(f"of {thread}")]
            numbers = [number for number in numbers if number is not None]
            assert numbers == sorted(set(numbers))


def test_an_ordinary_capture_works_and_leaves_no_hole(flying):
    job = flying()
    tell(job, "work(3); distant = sidetrace.capture(start_step=10**9, steps=1); work(3)")
    tell(job, "distant.cancel(); distant.wait(); begin(output='plain.json'); work(4)")
    report = tell(job, "capture.stop(); result = capture.wait()")
    assert (report["outcome"], report["flight"]) == ("complete", None)
    assert load("plain.json").steps() == [6, 7, 8, 9]
    wait_until(lambda: tell(job, "result = sidetrace._native.records_spans()"))
    tell(job, "work(3)")
    _, trace = look_back("--last", "1h")
    assert (trace.steps(), trace.names()) == (list(range(13)), ["work"] * 130)


def training(steps, slow_steps, in_a_gap=False):
    import time

    import sidetrace

    for step in range(steps):
        delay = 0.6 * (step in slow_steps)
        with sidetrace.span("load"):
            time.sleep(0.0005 + delay * (not in_a_gap))
        with sidetrace.span("compute"):
            pass
        if in_a_gap:
            time.sleep(delay)
        sidetrace.step()


# High enough that a loaded machine's pauses do not count.
@pytest.mark.parametrize(
    ("limit", "in_a_gap", "cause"),
    [("400x", False, "load"), ("500ms", True, "a gap after compute")],
)
def test_one_slow_step_among_2000_is_saved_and_explained(limit, in_a_gap, cause):
    result = fly(training, 2000, [1, 1200, 1500], in_a_gap, flags=["--on-slow-step", limit])
    (trace,) = saved()  # the first is ignored, and the last is in the cool-down
    assert trace.steps() == [1198, 1199, 1200, 1201, 1202]
    assert names()[0][1:] == ("slow_step", 1200, 0)
    message = trace.report["flight"]["message"]
    assert message.startswith("Step 1200 took")
    milliseconds, first_cause = message.split("Its extra time: ")[1].split(" ms in ", 1)
    assert first_cause.startswith(cause)
    assert float(milliseconds) > 590
    assert message in result.stderr


def slow_once_among_operators():
    import ctypes
    import json
    import time

    import torch

    def has_callback(scope):
        """An optional<StepCallbacks>, which comes back through a pointer, ends with its flag."""
        result = ctypes.create_string_buffer(256)
        ctypes.CDLL(torch._C.__file__)._ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE(
            result, scope
        )
        return any(result.raw)

    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while not has_callback(7):
        time.sleep(0.01)
    for step in range(40):
        model(torch.ones(8)).sum().backward()
        began = time.monotonic()
        while step == 30 and time.monotonic() < began + 1.5:
            json.dumps([list(range(1000))] * 100)  # the slow line
        optimizer.step()
    print("operators" if has_callback(0) else "annotations")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the job calls C++ as x86-64 does")
@pytest.mark.parametrize(
    ("activities", "observed"),
    [("user_annotation", "annotations"), ("cpu_op,user_annotation", "operators")],
)
def test_the_light_recorder_leaves_operators_alone_and_names_the_line(activities, observed):
    flags = ["--on-slow-step", "1400ms", "--flight-activities", activities]
    assert fly(slow_once_among_operators, flags=flags).stdout.strip() == observed
    (trace,) = saved()
    path = Path(script(slow_once_among_operators)[1])
    lines = path.read_text().splitlines()
    number = next(at for at, line in enumerate(lines, 1) if line.endswith("the slow line"))
    place = f"{path.name}:{number} in slow_once_among_operators"
    assert trace.report["flight"]["message"].endswith(f"Most of it is at {place}.")
    (finding,) = (
        line for line in cli("summary", ".").stdout.splitlines() if "Step 30 takes" in line
    )
    assert place in finding
    assert ("Python outside any operator" in finding) == (observed == "operators")


def steady():
    import time

    import sidetrace

    for _ in range(12):
        time.sleep(0.15)
        sidetrace.step()


def test_a_steady_job_saves_nothing():
    assert fly(steady, flags=["--on-slow-step", "3x", "--on-hang", "30s"]).stderr == ""
    assert saved() == []


def launcher(command):
    import subprocess

    subprocess.run(command, check=True)


def ranks(spawn, *flags):
    """Two jobs that take each other for ranks of one."""
    command = [SIDETRACE, "run", *flags, "--", *script(obedient_job)]
    jobs = [spawn(*command, env={"RANK": rank, "WORLD_SIZE": "2"}) for rank in "01"]
    wait_until(lambda: len(cli_json("ls")) == 2)
    for job in jobs:
        tell(job, "sidetrace.instant('ready')")
    return jobs


@pytest.mark.parametrize("env", [{}, {"RANK": "1", "WORLD_SIZE": "2"}])
def test_start_up_is_not_a_hang(spawn, env):
    job = spawn(SIDETRACE, "run", "--on-hang", "200ms", "--", *script(obedient_job), env=env)
    tell(job, "time.sleep(1); sidetrace.step(7)")
    saved(1)
    finish(job)
    (trace,) = saved()
    assert trace.report["flight"]["message"].startswith("Step 7 has not ended")
    assert names()[0][1:3] == ("hang", 7)


def test_each_hang_is_saved_once_on_each_rank_whatever_the_cooldown(spawn):
    jobs = ranks(spawn, "--on-hang", "3s", "--flight-cooldown", "1h")
    for count in (2, 4):
        for job in jobs:
            tell(job, "work(1)")
        saved(count)
    for job in jobs:
        finish(job)
    assert [trace.report["flight"]["trigger"] for trace in saved()] == ["hang"] * 4


def test_a_launcher_that_never_steps_does_not_hang():
    fly(launcher, script(training, 2000, []), flags=["--on-hang", "2s"])
    assert saved() == []


def test_what_the_ring_missed_is_reported(flying):
    job = flying()
    tell(job, "work(1); sidetrace.instant('x' * 2**21)")
    report, _ = look_back("--last", "1h", status=3)
    assert (report["reason"], report["dropped"]) == ("dropped", 1)
    tell(job, "sidetrace.stop_flight(); work(1); sidetrace.start_flight()")
    assert look_back("--last", "1h", status=3)[0]["reason"] == "ring_short"


def test_spans_that_another_thread_ended_are_not_open(flying):
    job = flying()
    tell(job, "from concurrent.futures import ThreadPoolExecutor; ender = ThreadPoolExecutor(1)")
    hand_over = "ender.submit(sidetrace.span('async').__enter__().__exit__).result(); work(1)"
    tell(job, f"for _ in range(1000): {hand_over}")
    assert {thread["inside"] for thread in cli_json("status")[0]["threads"]} == {None}


def test_a_child_that_runs_no_fork_handlers_records_nothing(flying):
    job = flying()
    tell(job, "import ctypes; work(1); fork = ctypes.PyDLL(None)._Fork")
    tell(job, "pid = fork(); pid or (sidetrace.instant('new name'), os._exit(0))")
    assert tell(job, "result = os.waitpid(pid, 0)[1]") == 0
    assert look_back("--last", "1h")[1].names() == ["work"] * 10


def test_a_slow_last_step_is_saved_at_exit():
    fly(training, 20, [19], flags=["--on-slow-step", "500ms"])
    assert saved(1)[0].steps() == [17, 18, 19]


@pytest.mark.parametrize("cap", [("--flight-max-files", "1"), ("--flight-max-bytes", "100")])
def test_snapshots_are_capped(flying, cap):
    job = flying(*cap, "--flight-sample-rate", "off")  # so that the first is as small as can be
    reports = tell(job, "work(1); result = [sidetrace.snapshot().wait() for _ in range(2)]")
    assert [report["reason"] for report in reports] == [None, "limit"]


def hold_the_gil():
    import ctypes

    import sidetrace

    sidetrace.step()
    with sidetrace.span("outer"), sidetrace.span("stuck"):
        ctypes.PyDLL(None).getchar()


def test_a_hang_is_saved_once_while_the_gil_is_held(spawn):
    job = spawn(SIDETRACE, "run", "--on-hang", "2s", "--", *script(hold_the_gil))
    (trace,) = saved(1)
    assert "inside outer > stuck" in trace.report["flight"]["message"]
    assert [span["args"]["unfinished"] for span in trace.spans("stuck")] == [True]
    assert "inside outer > stuck for" in cli("status").stdout
    finish(job)
    assert len(saved()) == 1


def skip_an_all_reduce():
    import os
    import time

    import torch
    import torch.distributed as dist

    import sidetrace

    dist.init_process_group("gloo")
    sidetrace.start_flight()
    for _ in range(5):
        dist.all_reduce(torch.ones(4))
        sidetrace.step()
    if os.environ["RANK"] == "1":
        with sidetrace.span("evaluate"):
            time.sleep(600)
    dist.all_reduce(torch.ones(4))


@pytest.mark.usefixtures("_addon")
def test_the_rank_that_skips_an_all_reduce_stands_out(spawn):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3"]
    rendezvous = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    job = spawn(
        SIDETRACE, "run", "--flight", "--", *torchrun, *rendezvous, *script(skip_an_all_reduce)[1:]
    )

    def inside():
        return {
            status["rank"]: " ".join(thread["inside"] or "" for thread in status["threads"]).strip()
            for status in cli_json("status", status=None)
            if status.get("step") == 5
        }

    try:
        wait_until(lambda: sum(bool(spans) for spans in inside().values()) == 3)
        wait_until(lambda: inside() == {0: "gloo:all_reduce", 1: "evaluate", 2: "gloo:all_reduce"})
    finally:
        job.terminate()  # torchrun's ranks have groups of their own
        job.communicate()


def test_a_trigger_on_one_rank_saves_the_same_steps_on_the_others(spawn):
    jobs = []
    for rank in "01":
        flags = ["--on-slow-step", "500ms"] if rank == "0" else ["--flight"]
        world = {"RANK": rank, "WORLD_SIZE": "2"}
        jobs.append(spawn(SIDETRACE, "run", *flags, "--", *script(obedient_job), env=world))
    tell(jobs[1], "work(30)")
    tell(jobs[0], "work(20); time.sleep(0.6); work(5)")
    assert [trace.steps() for trace in saved(2)] == [[18, 19, 20, 21, 22]] * 2
    reports = cli_json("capture", "--last-steps", "2", "-o", "t.json")
    assert [load(report["output"]).steps() for report in reports] == [[23, 24]] * 2
    tell(jobs[1], "sidetrace.snapshot('NaN')")
    assert {"NaN", "On rank 1: NaN"} < {trace.report["flight"]["message"] for trace in saved(4)}


def test_the_files_of_one_event_differ_only_in_the_rank(spawn):
    first, second = ranks(spawn, "--flight")
    tell(first, "work(3)")
    tell(second, "work(9); sidetrace.snapshot()")
    saved(2)
    time = names()[0][0]
    assert names() == [(time, "snapshot", 9, 0), (time, "snapshot", 9, 1)]


def step_beside_another(asks):
    import time
    from pathlib import Path

    import sidetrace

    sidetrace.start_flight()
    sidetrace.step()
    while asks and not Path("go").exists():
        time.sleep(0.01)
    if asks:
        sidetrace.snapshot()
    time.sleep(600)


def test_processes_of_one_rank_do_not_replace_each_others_files(spawn):
    both = " & ".join(shlex.join(script(step_beside_another, asks)) for asks in (False, True))
    spawn(SIDETRACE, "run", "--flight", "--", "sh", "-c", f"{both} & wait")
    wait_until(lambda: [each.get("step") for each in cli_json("status", status=None)] == [1, 1])
    Path("go").touch()
    assert len({trace.report["pid"] for trace in saved(2)}) == 2


def crash(how):
    import ctypes
    import faulthandler
    import os

    import sidetrace

    faulthandler.enable()
    for step in range(50):
        with sidetrace.span(f"work {step}"):
            pass
        sidetrace.step()
    sidetrace.span("last words").__enter__()
    if how == "exception":
        raise ValueError("the loss is NaN")
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        raise SystemExit(7)
    os.kill(os.getpid(), how)


@pytest.mark.parametrize(
    ("how", "status", "said"),
    [
        ("exception", 1, "Uncaught ValueError: the loss is NaN"),
        ("segfault", -signal.SIGSEGV, "Fatal Python error"),  # the job's own handler
        (signal.SIGKILL.value, -signal.SIGKILL, "The flight recorder saved"),
        (signal.SIGTERM.value, -signal.SIGTERM, "The flight recorder saved"),
    ],
)
def test_the_last_moment_of_a_crashed_job_is_read_back(how, status, said):
    assert said in fly(crash, how, status=status).stderr
    (trace,) = saved()
    assert trace.names() == [f"work {step}" for step in range(50)] + ["last words"]
    assert (trace.steps()[-1], trace.report["flight"]["trigger"]) == (50, "crash")
    assert trace.spans("last words")[0]["args"]["unfinished"]
    assert names()[0][1:] == ("crash", 50, 0)
    # A dead job's socket goes when a client finds it dead.
    wait_until(lambda: cli("ls", status=None) and not os.listdir(os.environ["SIDETRACE_DIR"]))


def test_an_exit_status_is_no_crash():
    assert (fly(crash, "exit", status=7).stderr, saved()) == ("", [])


def test_the_ring_takes_no_dev_shm_and_no_child_inherits_it(flying):
    job = flying()
    maps = Path(f"/proc/{job.pid}/maps").read_text()
    assert "memfd:sidetrace-flight" in maps
    assert "/dev/shm" not in maps
    child = "os._exit('sidetrace-flight' in open('/proc/self/maps').read())"
    tell(job, "work(3)")
    assert (
        tell(job, f"pid = os.fork(); pid or exec({child!r}); result = os.waitpid(pid, 0)[1]") == 0
    )
    assert look_back("--last", "1h")[1].names() == ["work"] * 30


def gpu_job():
    import time

    import sidetrace
    from fake_cuda import Cuda

    cuda = Cuda()
    sidetrace.start_flight(activities="all")
    cuda.launch("before")
    with sidetrace.record(output="plain.json") as capture:
        cuda.launch("during")
    cuda.finish(capture)
    seen = ""
    while '"after"' not in seen:
        cuda.launch("after")
        time.sleep(0.05)
        with open(sidetrace.capture(last="1h", output="t.json").wait().output) as file:
            seen = file.read()


@pytest.mark.usefixtures("cuda")
def test_gpu_work_can_be_kept_around_an_ordinary_capture():
    run(script(gpu_job))
    kernels = [span["name"] for span in load("t.json").spans(category="kernel")]
    assert kernels[:3] == ["before", "during", "after"]
    assert [span["name"] for span in load("plain.json").spans(category="kernel")] == ["during"]


def test_without_the_recorder_a_look_back_is_rejected(job):
    (report,) = cli_json("capture", "--last", "1s", status=4)
    assert (report["outcome"], report["reason"]) == ("rejected", "no_flight")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run --on-slow-step 1x -- true", "on_slow_step: '1x'"),
        ("run --on-hang soon -- true", "on_hang: 'soon'"),
        ("run --flight-size 1KB -- true", "ring_size: must be"),
        ("run --flight-output t.json -- true", "output: must be a directory"),
        ("capture --last 1s --steps 3", "last: cannot be combined with steps"),
    ],
)
def test_bad_options_are_named(words, cause):
    assert cause in cli(*words.split(), status=2).stderr
