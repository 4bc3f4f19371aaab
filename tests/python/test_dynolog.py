"""Jobs that answer dynolog, against a fake daemon."""

import errno
import json
import os
import select
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from fake_dynolog import HEADER, TRACE_ID, Daemon, duration, gputrace, iterations, reply
from jobs import (
    ROOT,
    SIDETRACE,
    cli,
    finish,
    obedient_job,
    run,
    script,
    stepping_job,
    tell,
    wait_for_events,
    wait_until,
)
from traces import load


@pytest.fixture(autouse=True)
def address(monkeypatch, tmp_path):
    """Keeps every job from the host's own daemon. A socket's path must be short."""
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("KINETO_IPC_SOCKET_DIR", directory)
        monkeypatch.setenv("KINETO_ONDEMAND_TRACE_DIR", str(tmp_path))
        yield f"{directory}/dynolog"


@pytest.fixture
def daemon(address):
    started = Daemon(address)
    yield started
    started.stop()


@pytest.fixture
def start(spawn):
    return lambda function, *arguments, **options: spawn(
        SIDETRACE, "run", "--dynolog", *script(function, *arguments), **options
    )


def trace_at(path):
    wait_until(Path(path).exists)
    return load(path)


def threads_of(pid):
    return {path.read_text().strip() for path in Path(f"/proc/{pid}/task").glob("*/comm")}


def test_gputrace_by_iterations_and_by_duration(daemon, start, tmp_path):
    job = start(stepping_job, env={"SLURM_JOB_ID": "4242_7"})
    poll = daemon.answer(gputrace(tmp_path / "a.json", iterations(5, roundup=10)))
    assert (poll.wants_request, poll.job, poll.pids[0]) == (True, 4242, job.pid)
    assert os.getpid() in poll.pids or os.getpid() == 1
    trace = trace_at(f"a_{job.pid}.json")
    assert (len(trace.steps()), trace.steps()[0] % 10) == (5, 0)
    assert trace.json["trace_id"] == trace.report["id"] == TRACE_ID

    daemon.send(poll, gputrace(tmp_path / "plain", duration(50), "PROFILE_WITH_MODULES=true"))
    stages = {stage["name"]: stage["seconds"] for stage in trace_at("plain").report["stages"]}
    assert stages["collect"] >= 0.05
    assert finish(job)[1] == "sidetrace: dynolog: no effect here: PROFILE_WITH_MODULES\n"
    assert os.listdir(Path(daemon.address).parent) == ["dynolog"]


def test_it_is_off_unless_asked_for(job):
    assert "sidetrace-srv" in threads_of(job.pid)
    assert "sidetrace-dyno" not in threads_of(job.pid)


def test_a_path_outside_the_allowed_directory_gives_way_to_the_default(daemon, start, tmp_path):
    Path("allowed").mkdir()
    Path("allowed/link").symlink_to(tmp_path)
    Path("victim").write_text("intact")
    job = start(stepping_job, env={"KINETO_ONDEMAND_TRACE_DIR": "allowed"})
    poll = daemon.answer()
    default = Path(f"allowed/libkineto_activities_{job.pid}.json")
    for path in "victim", "allowed/link/victim", "allowed/../victim":
        daemon.send(poll, gputrace(tmp_path / path, iterations(1)))
        assert job.stderr.readline().endswith(f"; the trace goes to {tmp_path / default}\n")
        trace_at(default)
        wait_until(lambda: not list(Path("allowed").glob("*.partial.sidetrace")))
        default.unlink()
    Path("allowed/last").symlink_to(tmp_path / "victim")
    daemon.send(poll, gputrace(tmp_path / "allowed/last", iterations(1)))
    wait_until(lambda: not Path("allowed/last").is_symlink())
    assert Path("victim").read_text() == "intact"


def test_a_request_waits_while_another_capture_is_under_way(daemon, start, client, tmp_path):
    job = start(stepping_job)
    poll = daemon.answer()
    first = client("--until-stopped", "-o", "first.json")
    wait_for_events(job)
    wait_until(lambda: not daemon.answer().wants_request)
    daemon.send(poll, gputrace(tmp_path / "late.json", iterations(2)))
    cli("stop")
    finish(first)
    assert len(trace_at(f"late_{job.pid}.json").steps()) == 2


def test_garbage_and_strangers_are_ignored(daemon, start, tmp_path):
    job = start(stepping_job)
    poll = daemon.next_poll()
    request = gputrace(tmp_path / "bad.json", iterations(1))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as stranger:
        stranger.bind(f"{daemon.address}2")
        stranger.sendto(request, poll.sender)
    huge = reply(request[HEADER.size :] + b"#" * 70_000)
    for garbage in b"", request[:39], request[:-1], HEADER.pack(2**32 - 1, b"req"), huge:
        daemon.send(poll, garbage)
    daemon.send(poll, reply(b"\n\x1b[31m=1"))
    daemon.send(poll, gputrace(tmp_path / "good.json", iterations(1)))
    trace_at(f"good_{job.pid}.json")
    malformed, rejected = finish(job)[1].splitlines()
    assert "malformed" in malformed
    assert "request rejected: line 2: unknown key" in rejected
    assert "\x1b" not in rejected
    assert not list(Path().glob("bad*"))


def test_a_daemon_may_be_absent_restart_and_stall(address, start, tmp_path):
    job = start(stepping_job)
    own = wait_until(lambda: list(Path(address).parent.iterdir()))[0]
    daemon = Daemon(address)
    before = daemon.answer()
    daemon.stop()

    daemon = Daemon(address)
    daemon.fill_queue()
    own.unlink()  # as when a service manager clears the directory
    wait_until(own.exists)  # it has polled a full queue
    cli("capture", "--steps", 2, "-o", "own.json")
    daemon.drop_queue()
    assert daemon.answer(gputrace(tmp_path / "a.json", iterations(1))) == before
    trace_at(f"a_{job.pid}.json")
    assert finish(job)[1] == ""
    daemon.stop()


def test_a_job_that_closes_the_socket_keeps_its_own_files(daemon, start):
    job = start(obedient_job)
    daemon.answer()
    tell(job, "work(1); os.closerange(3, 64); files = [open('own', 'a') for _ in range(60)]")
    daemon.drop_queue()
    assert daemon.answer().pids[0] == job.pid
    assert tell(job, "result = [os.fstat(each.fileno()).st_size for each in files]") == [0] * 60


def launcher(children):
    import json
    import os
    import subprocess
    import sys

    started = [
        subprocess.Popen([sys.executable, "-c", code], env=os.environ | variables)
        for code, variables in children
    ]
    print(json.dumps([each.pid for each in started]), flush=True)
    sys.stdin.read()


def test_ranks_answer_and_their_launcher_and_helpers_do_not(daemon, start):
    idle = "import sys; sys.stdin.read()"
    stepping = f"import sidetrace; sidetrace.step(); {idle}"
    job = start(launcher, [(idle, {"RANK": "1"}), (stepping, {}), (idle, {})])
    ranked, stepper, helper = json.loads(job.stdout.readline())
    wait_until(lambda: daemon.answer() and {ranked, stepper} <= set(daemon.senders.values()))
    wait_until(lambda: "sidetrace-dyno" in threads_of(helper))
    assert daemon.pids_polling(ranked, 3) == {ranked, stepper}
    assert helper not in daemon.senders.values()


def training():
    import json
    import os
    import select
    import sys

    os.environ["KINETO_USE_DAEMON"] = "1"
    import torch

    workers = [
        iter(torch.utils.data.DataLoader(range(9), num_workers=1, multiprocessing_context=method))
        for method in ("fork", "spawn")
    ]
    optimizer = torch.optim.SGD([torch.zeros(2, requires_grad=True)])
    print(json.dumps([next(each).item() for each in workers]), flush=True)
    while not select.select([sys.stdin], [], [], 0.002)[0]:
        torch.ones(2).sum()
        optimizer.step()


@pytest.mark.usefixtures("_addon")
def test_neither_kineto_nor_a_dataloader_worker_answers(daemon, start, tmp_path):
    job = start(training, env={"KINETO_USE_DAEMON": "1", "RANK": "0"})
    wait_until(lambda: daemon.answer() and select.select([job.stdout], [], [], 0)[0])
    poll = daemon.answer(gputrace(tmp_path / "a.json", iterations(3)))
    assert trace_at(f"a_{job.pid}.json").counts("cpu_op")["aten::ones"] == 3
    assert daemon.senders == {poll.sender: job.pid}
    assert sorted(Path(daemon.address).parent.iterdir()) == [
        Path(daemon.address),
        Path(poll.sender),
    ]


def test_it_leaves_the_daemon_to_a_kineto_that_already_polls(daemon, spawn):
    def late():
        import sys

        import torch  # noqa: F401

        import sidetrace

        try:
            sidetrace.start_dynolog()
        except OSError as error:
            print(error.errno, flush=True)
        sys.stdin.read()

    job = spawn(*script(late), env={"KINETO_USE_DAEMON": "1"})
    assert "dynoconfigclient" in daemon.answer().sender
    assert int(job.stdout.readline()) == errno.EBUSY
    assert "sidetrace-dyno" not in threads_of(job.pid)
    assert "its Kineto answers" in finish(job)[1]


def test_run_keeps_kineto_out_of_a_launcher_without_the_library():
    command = "run", "--dynolog", "sh", "-c", "echo ${KINETO_USE_DAEMON-unset}"
    assert cli(*command, env={"KINETO_USE_DAEMON": "1"}).stdout == "unset\n"


def test_bad_settings_are_named_and_the_job_runs():
    command = [sys.executable, "-c", "import sidetrace"]
    long_path = {"SIDETRACE_DYNOLOG": "1", "KINETO_IPC_SOCKET_DIR": "x" * 100}
    assert "KINETO_IPC_SOCKET_DIR is longer than" in run(command, env=long_path).stderr
    assert "'yes', not 0 or 1" in run(command, env={"SIDETRACE_DYNOLOG": "yes"}).stderr


def test_abstract_sockets_in_a_network_namespace_of_its_own():
    def both_sides():
        import os

        import sidetrace
        from fake_dynolog import Daemon, duration, gputrace
        from jobs import wait_until

        daemon = Daemon(b"\0dynolog\0")
        sidetrace.start_dynolog()
        poll = daemon.answer(gputrace(os.path.abspath("a.json"), duration(1)))
        wait_until(lambda: os.path.exists(f"a_{os.getpid()}.json"))
        return poll.sender.decode()

    unshare = ["unshare", "--map-root-user", "--net"]
    if run([*unshare, "true"], status=None).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    variables = {"KINETO_IPC_SOCKET_DIR": "", "PYTHONPATH": str(ROOT / "tests/python")}
    sender = json.loads(run([*unshare, *script(both_sides)], env=variables).stdout)
    assert sender[0] == sender[-1] == "\0"
