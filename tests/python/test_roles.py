"""Which of a job's processes are ranks, and that each can be reached."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from jobs import (
    SIDETRACE,
    cli_json,
    finish,
    run,
    script,
    status_of,
    stepping_job,
    wait_until,
)
from traces import load

IN_A_CONTAINER = ["unshare", "--user", "--map-current-user", "--pid", "--fork", "--mount-proc"]


def launcher(method, serves):
    import multiprocessing
    import os
    import sys

    if serves:
        import sidetrace

        sidetrace.start_server()
    train = """
import os, sidetrace, time
os.environ.update(RANK=str(rank), WORLD_SIZE="2")
while True:
    with sidetrace.span("work"):
        time.sleep(0.002)
    sidetrace.step()
"""
    for rank in range(2):
        if method != "os.fork":
            context = multiprocessing.get_context(method)
            context.Process(target=exec, args=[train, {"rank": rank}], daemon=True).start()
        elif os.fork() == 0:
            exec(train, {"rank": rank})
    sys.stdin.read()


def stepping_ranks(count):
    def listed():
        ranks = [each for each in cli_json("ls") if each.get("step_seconds")]
        return len(ranks) == count and ranks

    return wait_until(listed)


@pytest.mark.parametrize("method", ["os.fork", "fork", "spawn"])
def test_children_that_train_are_the_ranks(spawn, method):
    spawn(SIDETRACE, "run", "--flight", "--", *script(launcher, method, False))
    ranks = stepping_ranks(2)
    assert [(each["pid"], each["role"]) for each in cli_json("ls")] == [
        (each["pid"], "rank") for each in ranks
    ]
    reports = cli_json("capture", "--steps", 3, "-o", "t.json")
    assert [report["rank"] for report in reports] == [0, 1]
    assert [load(report["output"]).names() for report in reports] == [["work"] * 3] * 2
    wait_until(lambda: all(each["threads"] for each in cli_json("status")))


def test_a_look_back_to_before_a_forked_trainer_had_its_ring_is_truncated(spawn):
    spawn(SIDETRACE, "run", "--flight", "--", *script(launcher, "fork", False))
    stepping_ranks(2)
    wait_until(lambda: all(each["threads"] for each in cli_json("status")))
    reports = cli_json("capture", "--last", "1h", status=3)
    assert [report["reason"] for report in reports] == ["ring_short"] * 2


def test_a_forked_trainer_is_reached_if_its_parent_started_a_server(spawn):
    spawn(*script(launcher, "fork", True))
    stepping_ranks(2)
    assert [report["events"] for report in cli_json("capture", "--steps", 2)] == [2, 2]


def test_rank_0_is_a_rank_in_a_pod_whose_own_rank_is_0(spawn):
    waits = "import sidetrace, time; print(flush=True); time.sleep(600)"
    line = 'for r in 0 1; do RANK=$r LOCAL_RANK=$r WORLD_SIZE=2 "$@" & done; wait'
    shell = ["bash", "-c", line, "-", sys.executable, "-c", waits]
    job = spawn(SIDETRACE, "run", "--", *shell, env={"RANK": "0", "WORLD_SIZE": "1"})
    assert job.stdout.read(2) == "\n\n"
    assert [each["rank"] for each in cli_json("ls")] == [0, 1]


def test_a_tool_that_inherits_a_rank_set_by_the_program_leaves_it_its_ring():
    def job():
        import os
        import subprocess
        import sys

        import sidetrace

        os.environ["RANK"] = "0"
        code = "print(flush=True); input()"
        tool = subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1)
        tool.stdout.readline()
        sidetrace.instant("kept")
        report = sidetrace.snapshot().wait()
        tool.communicate(b"\n")
        raise RuntimeError(report.outcome)

    run([SIDETRACE, "run", "--flight", "--", *script(job)], status=1)
    messages = [load(path).report["flight"]["message"] for path in Path().glob("*.json.gz")]
    assert "Uncaught RuntimeError: complete" in messages


def test_a_rank_that_another_rank_started_is_not_missed_in_its_look_back(spawn):
    def first_rank(command):
        import subprocess
        import time

        import sidetrace

        sidetrace.step()
        with subprocess.Popen(command) as other:
            while other.poll() is None:
                time.sleep(0.002)
                sidetrace.step()

    job = spawn(SIDETRACE, "run", "--flight", "--", *script(first_rank, script(stepping_job)))
    stepping_ranks(2)
    wait_until(lambda: min(each["step"] for each in cli_json("ls")) > 300)
    assert cli_json("capture", "--pid", job.pid, "--last-steps", 3)[0]["outcome"] == "complete"


@pytest.mark.parametrize("monitor", ["pass", "import sidetrace"])
def test_a_monitor_beside_the_trainer_is_no_rank(spawn, monitor):
    waits = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    line = '"$1" -c "$2" & "${@:3}"'
    shell = ["bash", "-c", line, "-", sys.executable, f"{monitor}; {waits}", *script(stepping_job)]
    job = spawn(SIDETRACE, "run", "--flight-output", "saved", "--", *shell)
    pid = int(job.stdout.readline())
    (trainer,) = stepping_ranks(1)
    assert [each["pid"] for each in cli_json("ls")] == [trainer["pid"]]
    (status,) = wait_until(
        lambda: [s for s in cli_json("status", "--pid", pid) if s["threads"] is None]
    )
    assert status["role"] == "bystander"
    os.kill(pid, 9)
    assert "died" not in finish(job)[1]
    assert not Path("saved").exists()


@pytest.mark.parametrize("removes_directory", [False, True])
def test_a_socket_that_was_deleted_comes_back(job, removes_directory):
    directory = Path(os.environ["SIDETRACE_DIR"])
    (socket,) = directory.iterdir()
    for _ in range(2):
        shutil.rmtree(directory) if removes_directory else socket.unlink()
        assert status_of(job)["pid"] == job.pid
    assert cli_json("capture", "--steps", 1)[0]["outcome"] == "complete"
    finish(job)
    assert not list(directory.iterdir())


@pytest.mark.parametrize("network", [[], ["--net"]])
def test_containers_with_the_same_pid(spawn, network):
    if run([*IN_A_CONTAINER, "true"], status=None).returncode != 0:
        pytest.skip("this machine allows no user namespaces")
    command = [*IN_A_CONTAINER, *network, SIDETRACE, "run", "--"]
    first, _ = (spawn(*command, *script(stepping_job, spans)) for spans in (1, 2))
    pids = [each["pid"] for each in stepping_ranks(2)]
    reports = [
        cli_json("capture", "--pid", pid, "--steps", 1, "-o", f"{pid}.json")[0] for pid in pids
    ]
    assert sorted(report["events"] for report in reports) == [1, 2]
    finish(first)
    assert cli_json("capture", "--steps", 1)[0]["events"] == 2
