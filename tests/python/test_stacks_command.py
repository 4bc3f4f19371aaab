"""`sidetrace stacks`, and the same lines in `status`."""

import contextlib
import ctypes
import json
import os
import re
import select
import signal
import socket
import threading
import time
from pathlib import Path

import pytest

from jobs import (
    PACKAGE,
    PATIENCE,
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    json_lines,
    run,
    script,
    status_of,
    stepping_job,
    wait_until,
)
from stack_jobs import blocked_at, family, is_at, line_of, states_of, stop, thread_files

KEYS = {"host", "pid", "rank", "role", "tid", "thread", "state", "holds_gil", "frames", "waits_for"}


@pytest.mark.parametrize("holds_gil", [False, True])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_rank_and_its_worker_are_shown(launch, method, holds_gil):
    job = launch(family, method, holds_gil)
    (rank,), (worker,) = blocked_at(family, "reads"), blocked_at(family, "works")
    assert set(rank) == set(worker) == KEYS
    assert (rank["pid"], rank["tid"], rank["role"]) == (job.pid, job.pid, "rank")
    assert (rank["thread"], rank["waits_for"]) == ("MainThread", "file")
    assert (worker["role"], worker["rank"], worker["tid"]) == ("worker", 0, worker["pid"])
    assert rank["holds_gil"] == worker["holds_gil"] == holds_gil
    place = {"file": script(family)[1], "line": line_of(family, "works"), "function": "family"}
    assert worker["frames"][0] == place
    assert is_at(worker, family, "starts") == (method == "fork")
    groups = cli("stacks", status=None).stdout.split("\n\n")
    (group,) = [group for group in groups if f"worker {worker['pid']} " in group]
    assert "> <string>" not in group  # multiprocessing's own program
    assert not list(Path(os.environ["SIDETRACE_DIR"]).glob("stacks*"))


def test_a_forked_workers_inherited_frames_are_folded(launch):
    job = launch(family)
    (worker,), _ = blocked_at(family, "works"), blocked_at(family, "reads")
    path = script(family)[1]
    first, second = (group.splitlines() for group in cli("stacks").stdout.split("\n\n"))
    assert first[:2] == [
        f"rank 0 (pid {job.pid}), thread {job.pid} (MainThread): waiting for a file or pipe",
        f"  > {path}:{line_of(family, 'reads')} in family",
    ]
    assert second[0].startswith(f"worker {worker['pid']} of rank 0 (pid {job.pid}), thread ")
    assert [line for line in second if line.startswith("  > ")] == [
        f"  > {path}:{line_of(family, 'works')} in family"
    ]
    assert second[2].startswith("    multiprocessing/process.py:")
    assert second[-1].endswith(f"parent at the fork, from {path}:{line_of(family, 'starts')})")


def test_status_shows_the_lines_without_the_flight_recorder(launch):
    job = launch(family)
    (worker,), _ = blocked_at(family, "works"), blocked_at(family, "reads")
    reads, works = (line_of(family, mark) for mark in ("reads", "works"))
    assert cli("status").stdout.splitlines()[1:] == [
        f"  thread {job.pid} (MainThread): at family.py:{reads} in family, "
        "waiting for a file or pipe",
        f"  worker {worker['pid']} (MainThread): at family.py:{works} in family, blocked",
    ]
    status = status_of(job)
    assert status["threads"] is None
    assert [(t["role"], t["place"]["line"], t["calls"]) for t in status["python_threads"]] == [
        ("rank", reads, None),
        ("worker", works, None),
    ]
    assert "python_threads" not in cli_json("ls")[0]


def test_it_works_while_a_capture_runs(launch, client):
    job = launch(family)
    blocked_at(family, "works")
    capture = client("--until-stopped", "-o", "t.json")
    wait_until(lambda: status_of(job)["stage"] == "collect")
    assert [thread["role"] for thread in cli_json("stacks")] == ["rank", "worker"]
    cli("stop")
    assert json.loads(finish(capture)[0])["outcome"] == "complete"


def one_rank_strays(rank, world_size):
    import threading

    import torch
    import torch.distributed as dist

    dist.init_process_group(
        "gloo", "file://" + __file__ + ".store", rank=rank, world_size=world_size
    )
    batches = iter(torch.utils.data.DataLoader(range(100), num_workers=1))
    next(batches)
    if rank == 2:
        threading.Event().wait()  # strays
    dist.all_reduce(torch.ones(1))  # reduces


def start_ranks(command, world_size):
    import json
    import os
    import subprocess

    for rank in range(world_size):
        names = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world_size}
        environment = os.environ | {name: str(value) for name, value in names.items()}
        subprocess.Popen([*command, json.dumps([rank, world_size])], env=environment)
    os.wait()


@pytest.mark.usefixtures("_addon")
def test_the_odd_rank_comes_first_here_and_through_a_port(spawn):
    port = free_port()
    launcher = script(start_ranks, script(one_rank_strays)[:2], 4)
    spawn(SIDETRACE, "run", "--listen", port, "--", *launcher)
    blocked_at(one_rank_strays, "reduces", count=3)
    blocked_at(one_rank_strays, "strays")
    strays, reduces = (line_of(one_rank_strays, mark) for mark in ("strays", "reduces"))
    for options in ([], ["--hosts", f"127.0.0.1:{port}"]):
        groups = cli("stacks", *options).stdout.split("\n\n")
        assert groups[0].startswith("rank 2 (pid ")
        assert f"one_rank_strays.py:{strays} in " in groups[0]
        (others,) = (group for group in groups if f"one_rank_strays.py:{reduces} in " in group)
        assert others.startswith("ranks 0-1,3, 3 threads (MainThread): ")
        threads = cli_json("stacks", *options, "--ranks", "1-2")
        mains = [(t["rank"], t["role"]) for t in threads if t["thread"] == "MainThread"]
        assert mains == [(1, "rank"), (1, "worker"), (2, "rank"), (2, "worker")]
    wait_until(lambda: "4 workers of ranks 0-3, 4 threads (MainThread)" in cli("stacks").stdout)
    # The line at which the workers were forked is not theirs.
    lines = cli("status", "--ranks", "2").stdout.splitlines()
    assert f"at one_rank_strays.py:{strays} in one_rank_strays, calling wait (" in lines[1]
    assert lines[-1] == "  1 worker is outside your code"


def crowd(threads, depth, file, name):
    import sys
    import threading

    never = threading.Lock()
    never.acquire()
    names = {"never": never}
    exec(
        compile("def dive(n):\n return dive(n - 1) if n else never.acquire()", file, "exec"), names
    )
    for _ in range(threads):
        threading.Thread(target=names["dive"], args=(depth,), name=name, daemon=True).start()
    print(flush=True)
    sys.stdin.read()


def divers(count, *options):
    def find():
        threads = cli_json("stacks", *options)
        found = [t for t in threads if t["waits_for"] == "lock" and t["tid"] != t["pid"]]
        return len(found) == count and found

    return wait_until(find)


def test_hundreds_of_deep_stacks_pass_through_a_port(spawn):
    port = free_port()
    job = spawn(SIDETRACE, "run", "--listen", port, "--", *script(crowd, 300, 200, "d.py", "diver"))
    job.stdout.readline()
    wait_until(lambda: cli("ls", "--hosts", f"127.0.0.1:{port}", status=None).returncode == 0)
    for thread in divers(300, "--hosts", f"127.0.0.1:{port}"):
        assert [frame["function"] for frame in thread["frames"]].count("dive") == 201
    text = cli("stacks").stdout
    assert "rank 0 (pid" in text.split("\n\n")[1]
    assert ", 300 threads (diver): waiting for a lock\n  > d.py:2 in dive\n" in text
    assert "    (the same 200 more times)\n" in text
    assert "  and 289 more;" in cli("status").stdout


def test_a_stack_that_is_longer_than_a_message_keeps_its_innermost_frames(launch):
    launch(crowd, 1, 230, "\x01" * 500, "diver").stdout.readline()
    (thread,) = divers(1)
    assert thread["frames"][0]["function"] == "dive"
    assert thread["frames"][-1]["function"] == "(frames left out)"


def test_users_text_stays_text(launch):
    file, name = '\x1b[2J"é\r.py', "\x1b]0;x\x07\n"
    launch(crowd, 1, 0, file, name).stdout.readline()
    (thread,) = divers(1)
    assert (thread["thread"], thread["frames"][0]["file"]) == (name, file)
    for command in ("stacks", "status"):
        text = cli(command).stdout
        assert '\\x1b[2J"é\\x0d.py:2 in dive' in text
        assert not re.search("[\x00-\x09\x0b-\x1f]", text)


def test_a_stopped_or_dead_worker_is_named(launch):
    job = launch(family)
    (worker,) = blocked_at(family, "works")
    stop(worker["pid"])
    result = cli("stacks", "--json", status=3)
    assert [thread["pid"] for thread in json_lines(result.stdout)] == [job.pid]
    assert f"worker {worker['pid']} of rank 0 (pid {job.pid}): it is stopped" in result.stderr
    assert f"  worker {worker['pid']}: it is stopped" in cli("status").stdout
    os.kill(worker["pid"], signal.SIGKILL)
    wait_until(lambda: list(thread_files(worker["pid"], "stat")) == [worker["pid"]])
    wait_until(lambda: states_of(worker["pid"]) == {"Z"})
    assert f"{worker['pid']} of rank 0 (pid {job.pid}): it has exited" in cli("stacks").stderr


def test_a_stopped_rank_is_named(launch):
    job = launch(family)
    stop(job.pid)
    result = cli("stacks", status=1)
    assert (result.stdout, "is it stopped?" in result.stderr) == ("", True)


def connect():
    (path,) = Path(os.environ["SIDETRACE_DIR"]).glob("*.sock")
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(PATIENCE)
    connection.connect(str(path))
    return connection


def hold_thread(tid, is_held, may_go):
    """As a debugger does."""
    seize, interrupt = 0x4206, 0x4207
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, tid, None, None) == 0 and ptrace(interrupt, tid, None, None) == 0:
        os.waitpid(tid, 0x40000000)
        is_held.append(True)
    else:
        is_held.append(False)
    may_go.wait()


@contextlib.contextmanager
def unable_to_answer(worker):
    names = thread_files(worker["pid"], "comm")
    (follower,) = (tid for tid, name in names.items() if name == "sidetrace-child\n")
    is_held, may_go = [], threading.Event()
    threading.Thread(target=hold_thread, args=(follower, is_held, may_go), daemon=True).start()
    try:
        if wait_until(lambda: is_held) != [True]:
            pytest.skip("this system refuses ptrace")
        yield
    finally:
        may_go.set()


def test_a_worker_that_does_not_answer_holds_up_no_other_client(launch):
    launch(family)
    (worker,) = blocked_at(family, "works")
    with (
        unable_to_answer(worker),
        connect() as slow,
        connect() as quick,
        slow.makefile() as answers,
    ):
        began = time.monotonic()
        slow.sendall(b'{"protocol": 1, "op": "stacks"}\n{"protocol": 1, "op": "status"}\n')
        quick.sendall(b'{"protocol": 1, "op": "status"}\n')
        assert quick.recv(20).startswith(b'{"type": "status"')
        is_waiting = not select.select([slow], [], [], 0)[0]
        assert is_waiting or time.monotonic() - began >= 2  # as on a machine that stalls
        lines = [json.loads(answers.readline()) for _ in range(5)]
    assert [line["type"] for line in lines] == ["process", "thread", "process", "ok", "status"]
    assert lines[2]["message"] == "it did not answer within 2 s"


def leave_a_worker():
    import ctypes
    import os
    import sys
    import threading

    import sidetrace

    if os.fork() == 0:
        ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # as in `family`
        sidetrace.instant("awake")
        threading.Event().wait()  # stays
    sys.stdin.read()


def test_a_job_that_exits_during_a_question_leaves_no_directory(launch):
    job = launch(leave_a_worker)
    (worker,) = blocked_at(leave_a_worker, "stays")
    sockets = Path(os.environ["SIDETRACE_DIR"])
    with unable_to_answer(worker), connect() as client:
        client.sendall(b'{"protocol": 1, "op": "stacks"}\n')
        wait_until(lambda: list(sockets.glob("stacks*")) or select.select([client], [], [], 0)[0])
        job.stdin.close()
        assert job.wait(PATIENCE) == 0
    assert not list(sockets.glob("stacks*"))


def test_clients_that_leave_early_do_no_harm(launch):
    job = launch(family)
    blocked_at(family, "works")
    for _ in range(100):
        with connect() as connection:
            connection.sendall(b'{"protocol": 1, "op": "stacks"}\n')
    blocked_at(family, "works")
    assert finish(job) == ("", "")


def bare_fork():
    import os
    import sys

    if os.fork() == 0:
        print(os.getpid(), flush=True)
    sys.stdin.read()


def test_a_child_without_a_thread_is_named(launch):
    child = int(launch(bare_fork).stdout.readline())
    assert re.search(f"worker {child} of .* no thread to answer", cli("stacks", status=3).stderr)


def test_a_job_without_python_says_so(spawn):
    program = (
        "#include <sidetrace.h>\n#include <stdio.h>\nint main() { sidetrace_step(); getchar(); }"
    )
    libraries = [PACKAGE / "libsidetrace.so.0", f"-Wl,-rpath,{PACKAGE}"]
    run(["cc", f"-I{PACKAGE}/include", "-xc", "-", "-xnone", *libraries], input=program)
    job = spawn(SIDETRACE, "run", "--", "./a.out")
    wait_until(lambda: status_of(job).get("step"))
    assert "has no Python" in cli("stacks", status=1).stderr
    assert status_of(job)["python_threads"] is None


def test_a_job_of_release_0_1_0_is_told_to_upgrade(launch, spawn):
    """It gives that release's answers. `make test-matrix` asks the release itself."""
    job = launch(stepping_job)
    (path,) = Path(os.environ["SIDETRACE_DIR"]).glob("*.sock")
    finish(job)
    status = {"type": "status", "status": {"pid": os.getpid(), "rank": 0, "step": 3}}
    refusal = {"type": "error", "reason": "protocol", "message": "does not know that operation"}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        listener.bind(str(path))
        listener.listen()
        for command, exit_status, told in [("stacks", 1, "too old"), ("status", 0, "at step 3")]:
            client = spawn(SIDETRACE, command)
            with listener.accept()[0] as connection, connection.makefile() as lines:
                for line in lines:
                    answer = status if json.loads(line)["op"] == "status" else refusal
                    connection.sendall(json.dumps(answer).encode() + b"\n")
            assert told in "".join(finish(client, exit_status))


def step_in_a_thread():
    import sys
    import threading

    import sidetrace

    def train():
        sidetrace.step()
        sidetrace.start_flight(on_hang="1s")
        sidetrace.step()
        threading.Event().wait()  # trains

    threading.Thread(target=train, daemon=True).start()
    sys.stdin.read()  # idles


def test_a_hangs_message_leads_with_the_thread_that_steps(spawn):
    job = spawn(*script(step_in_a_thread))
    places = re.findall(r"is at step_in_a_thread.py:(\d+)", job.stderr.readline())
    assert places == [str(line_of(step_in_a_thread, mark)) for mark in ("trains", "idles")]
