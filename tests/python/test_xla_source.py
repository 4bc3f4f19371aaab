"""Captures of real JAX and torch_xla jobs: XLA's events, steps, and the job's own profiles."""

import json
from collections import Counter
from pathlib import Path

import pytest

import xspaces
from jobs import cli, cli_json, finish, run, status_of, tell, wait_until
from traces import end, load, start, verdict
from xla_jobs import (
    ENVIRONMENT,
    hlo_counts,
    isolated,
    jax_loop,
    needs_torch_xla,
    obedient_jax,
    obedient_torch_xla,
    torch_xla_loop,
)

pytestmark = [pytest.mark.peers, xspaces.needs_jax]
each_loop = pytest.mark.parametrize(
    "loop", [jax_loop, pytest.param(torch_xla_loop, marks=needs_torch_xla)]
)
each_obedient = pytest.mark.parametrize(
    "obedient", [obedient_jax, pytest.param(obedient_torch_xla, marks=needs_torch_xla)]
)


@pytest.fixture
def begin(spawn):
    def start_job(function, *arguments, options=(), env=None):
        job = spawn(*isolated(function, *arguments, options=options), env=ENVIRONMENT | (env or {}))
        if arguments:
            assert job.stdout.readline() == "ready\n", job.stderr.read()
        return job

    return start_job


def last_line(output):
    return json.loads(output.splitlines()[-1])


def operations(trace):
    return Counter((op["args"]["hlo_module"], op["name"]) for op in trace.spans(category="xla_op"))


def xla_source(report):
    return report["outcome"], report["sources"]["xla"]["reason"]


@each_loop
def test_three_steps_have_the_frameworks_own_operations_and_the_same_losses(begin, loop):
    job = begin(loop, "plain")
    (report,) = cli_json("capture", "--steps", 3, "-o", "t.json")
    cli("capture", "--steps", 3, "-o", "t.xplane.pb")
    losses = last_line(finish(job)[0])
    unprofiled = run(isolated(loop, "plain", len(losses), options=None), env=ENVIRONMENT)
    assert losses == last_line(unprofiled.stdout)

    run(isolated(loop, "own", 8, options=None), env=ENVIRONMENT)
    theirs, ours = xspaces.read(*Path("own").rglob("*.xplane.pb"), "t.xplane.pb")
    expected, trace = hlo_counts(theirs["events"]), load("t.json")
    assert len(expected) > 5
    assert operations(trace) == hlo_counts(ours["events"]) == expected
    assert {name for _, name in expected} <= {event["name"] for event in ours["viewer"]}

    assert report["outcome"] == "complete"
    assert report["step_source"] == ("jit(train_step)" if loop is jax_loop else "torch_xla.sync")
    inputs, steps = trace.spans("inputs"), trace.step_spans()
    assert len(inputs) == len(steps) == 3
    for span, step in zip(inputs, steps, strict=True):  # the clocks agree
        assert start(step) <= start(span) <= end(span) <= end(step)
    assert cli_json("summary", "t.json")[0]["compilations"] == []


@each_loop
def test_annotations_give_the_steps_their_numbers(begin, loop):
    begin(loop, "annotated")
    (report,) = cli_json("capture", "--steps", 3, "-o", "t.json")
    trace = load("t.json")
    assert report["step_source"] == ("StepTraceAnnotation" if loop is jax_loop else "StepTrace")
    assert [span["args"]["step_num"] for span in trace.spans("train")][:3] == trace.steps()
    assert trace.steps()[0] > 1000


@pytest.mark.parametrize(("name", "calls"), [("augment", 2), ("inputs", 4)])
def test_step_on_chooses_a_jitted_function_or_a_span(begin, name, calls):
    begin(jax_loop, "float", options=["--step-on", name])
    (report,) = cli_json("capture", "--steps", 4, "-o", "t.json")
    assert report["step_source"] == name
    assert len(load("t.json").spans("PjitFunction(train_step)", "xla_host")) == calls


@pytest.mark.parametrize(
    ("wrap", "source"),
    [
        ("jax.pmap(update)", "jit(update)"),
        ("jax.jit(update).lower(x).compile()", "jit(update)"),
        ("jax.grad(lambda x: update(x).sum())", None),
    ],
)
def test_other_ways_to_call_a_function(begin, wrap, source):
    job = begin(obedient_jax)
    tell(job, "def update(x): return jax.numpy.tanh(x)")
    tell(job, f"x = jax.numpy.ones((1, 3)); call = {wrap}; call(x); call(x); call(x)")
    before = status_of(job)["step"] or 0
    assert tell(job, "begin(); call(x); call(x); call(x); end()")["step_source"] == source
    assert (status_of(job)["step"] or 0) - before == (3 if source else 0)


def test_steps_that_are_only_queued_are_timed_by_their_runs(begin):
    job = begin(obedient_jax)
    tell(job, "x = jax.numpy.eye(1200); slow = jax.jit(lambda x: x @ x @ x @ x)")
    tell(job, "x = slow(slow(slow(x))).block_until_ready()")
    tell(job, "capture = sidetrace.capture(output='t.json', steps=3); capture.wait_for('ready')")
    tell(job, "x = slow(x).block_until_ready(); x = slow(slow(slow(x))); capture.wait()")
    (summary,) = cli_json("summary", "t.json")
    assert summary["measured_seconds"] >= summary["hlo_modules"][0]["self_seconds"] / 2


@each_obedient
def test_the_jobs_own_profile_wins_and_the_next_capture_is_whole(begin, obedient):
    job = begin(obedient)
    report = tell(job, "work(3); begin(); work(2); start_own('own'); work(3); stop_own(); end()")
    assert xla_source(report) == ("partial", "job_profiling")
    assert set(operations(load("t.json")).values()) == {2}
    (theirs,) = xspaces.read(*Path("own").rglob("*.xplane.pb"))
    assert set(hlo_counts(theirs["events"]).values()) == {3}

    report = tell(job, "start_own('second'); begin(); work(1); end(); stop_own()")
    assert xla_source(report) == ("partial", "busy")
    assert [*Path("second").rglob("*.xplane.pb")]

    assert tell(job, "begin(); work(4); end()")["outcome"] == "complete"
    assert set(operations(load("t.json")).values()) == {4}


@each_obedient
def test_a_session_ends_at_its_limit(begin, obedient):
    job = begin(obedient, env={"SIDETRACE_XLA_LIMIT": "1s"})
    tell(job, "from sidetrace._xla.session import _frameworks; work(3); begin(); work(2)")
    wait_until(lambda: not tell(job, "result = _frameworks[0].is_profiling()"))
    report = tell(job, "work(5); end()")
    assert xla_source(report) == ("partial", "limit")
    assert "SIDETRACE_XLA_LIMIT" in report["message"]
    assert max(operations(load("t.json")).values(), default=0) <= 2


@each_obedient
def test_a_capture_without_operations_says_why(begin, obedient):
    job = begin(obedient)
    tell(job, "")
    assert "xla: The job has not started an XLA backend." in cli("capture").stdout
    tell(job, "work(3)")
    assert "xla: It ran no operation in the window." in cli("capture", "--duration", "50ms").stdout


def test_a_job_without_a_framework_is_told_so(job):
    cli("capture", "--activities", "cpu_op", "-o", "t.json")
    assert "no source for PyTorch, JAX or torch_xla" in cli("summary", "t.json").stdout


@each_obedient
def test_a_backend_that_starts_inside_the_window_is_recorded(begin, obedient):
    report = tell(begin(obedient), "begin(); work(3); end()")
    # torch_xla's start is only seen at its first sync.
    assert xla_source(report) == (
        ("complete", None) if obedient is obedient_jax else ("partial", "late")
    )
    assert max(operations(load("t.json")).values()) == 3
    assert cli_json("summary", "t.json")[0]["compilations"]


@pytest.mark.parametrize(
    "change", ["del _profiler.ProfileOptions", "_profiler.ProfileOptions = lambda required: 0"]
)
def test_a_changed_interface_is_unsupported_and_the_job_goes_on(begin, change):
    job = begin(obedient_jax)
    report = tell(job, f"from jax._src.lib import _profiler; {change}; work(2); begin(); end()")
    assert xla_source(report) == ("partial", "unsupported")
    assert f"JAX {tell(job, 'work(2); result = jax.__version__')} " in report["message"]


@each_obedient
def test_an_exit_inside_the_window_keeps_the_events(begin, obedient):
    job = begin(obedient)
    tell(job, "work(3); begin(duration='1h'); work(2)")
    assert finish(job)[1].count("Traceback") == 0
    trace = load("t.json")
    assert verdict(trace.report) == ("truncated", "collect", "exit")
    assert set(operations(trace).values()) == {2}


@each_obedient
def test_a_fork_inside_the_window_harms_neither_side(begin, obedient):
    job = begin(obedient)
    tell(job, "import os; work(3); begin(); work(1)")
    assert tell(job, "result = os.waitpid(os.fork() or os._exit(0), 0)[1]") == 0
    assert tell(job, "work(1); end()")["sources"]["xla"]["status"] == "ok"
    assert set(operations(load("t.json")).values()) == {2}


def test_work_is_awaited_behind_a_small_result(begin):
    job = begin(obedient_jax)
    tell(job, "import numpy; big = jax.device_put(numpy.ones((1000, 1000), 'float32'))")
    tell(job, "first = jax.jit(lambda x: (x @ x).sum())")
    tell(job, "second = jax.jit(lambda x, k: jax.numpy.sin(x @ x @ x @ x @ x * k))")
    tell(job, "second(big, first(big)).block_until_ready()")
    report = tell(job, "begin(); k = first(big); y = second(big, k); end()")
    assert report["outcome"] == "complete"
    assert any("sin" in name for _, name in operations(load("t.json")))


@needs_torch_xla
def test_work_is_awaited_after_the_job_clears_its_metrics(begin):
    job = begin(obedient_torch_xla)
    tell(job, "import torch, torch_xla, torch_xla.debug.metrics as met; work(3)")
    tell(job, "x = torch.ones(1500, 1500).to('xla'); met.clear_counters(); begin()")
    assert tell(job, "y = torch.sin(x @ x @ x); torch_xla.sync(); end()")["outcome"] == "complete"
    assert any("sin" in name for _, name in operations(load("t.json")))


def test_steps_in_a_later_exit_handler_are_not_called_complete(begin):
    job = begin(obedient_jax)
    tell(job, "import atexit; work(3); atexit.register(lambda: (work(2), end())); begin(); work(1)")
    finish(job)
    assert load("t.json").report["outcome"] == "truncated"


def test_debug_nans_still_raises_and_steps_go_on(begin):
    job = begin(obedient_jax)
    tell(job, "jax.config.update('jax_debug_nans', True); log = jax.jit(lambda x: jax.lax.log(x))")
    tell(job, "log(1.0); log(1.0); work(20)")
    before = status_of(job)["step"]
    tell(job, "work(5)")
    assert status_of(job)["step"] == before + 5
    job.stdin.write("log(-1.0)\n")
    assert "FloatingPointError" in finish(job, 1)[1]


@needs_torch_xla
def test_torch_xlas_pause_is_reported_unless_the_job_has_a_server(begin):
    job = begin(obedient_torch_xla)
    listening = lambda: Path(f"/proc/{job.pid}/net/tcp6").read_text().count(" 0A ")  # noqa: E731
    source = tell(job, "work(3); begin(); work(2); end()")["sources"]["xla"]
    assert (source["status"], source["reason"]) == ("ok", "paused")
    assert "held the GIL for" in source["message"]
    assert listening() + Path(f"/proc/{job.pid}/net/tcp").read_text().count(" 0A ") == 0
    report = tell(job, "server = xp.start_server(9012); begin(); work(2); end()")
    assert xla_source(report) == ("complete", None)
    assert set(operations(load("t.json")).values()) == {2}


@pytest.mark.parametrize("has_grpc", [True, False])
def test_trace_detached_has_xlas_events(begin, has_grpc):
    job = begin(obedient_jax)
    tell(job, "" if has_grpc else "import sys; sys.modules['grpc'] = None")
    tell(job, "import sidetrace.xla as xp; server = xp.start_server(9012); work(3)")
    tell(job, "future = xp.trace_detached('localhost:9012', 'logs', duration_ms=500)")
    tell(job, "while not future.done(): work(1)")
    (space,) = xspaces.read(*tell(job, "result = future.result()"))
    assert "jit_train_step" in {module for module, _ in hlo_counts(space["events"])}


def jax_ranks():
    """Two processes of one job, which step together until the standard input ends."""
    import os
    import select
    import sys

    rank = int(os.fork() == 0)
    import jax
    from jax.experimental import multihost_utils

    jax.distributed.initialize(
        "127.0.0.1:9100", 2, rank, cluster_detection_method="deactivate", local_device_ids=[0]
    )

    @jax.jit
    def train_step(state):
        return jax.numpy.tanh(state @ state), state.sum()

    state = jax.numpy.eye(50)
    while not multihost_utils.broadcast_one_to_all(bool(select.select([sys.stdin], [], [], 0)[0])):
        state, _ = train_step(state)


def test_every_rank_has_its_operations(begin):
    begin(jax_ranks)

    def stepping():
        return [each for each in cli_json("status", status=None) if (each["step"] or 0) > 20]

    wait_until(lambda: len(stepping()) == 2)
    reports = cli_json("capture", "--steps", 3, "-o", "ranks/")
    assert sorted((each["rank"], each["outcome"]) for each in reports) == [
        (0, "complete"),
        (1, "complete"),
    ]
    for report in reports:
        counts = operations(load(report["output"]))
        assert {count for (module, _), count in counts.items() if module == "jit_train_step"} == {3}
