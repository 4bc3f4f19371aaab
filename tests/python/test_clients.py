"""Clients that misbehave harm neither the job nor other clients."""

import contextlib
import json
import os
import random
import signal
import socket
from pathlib import Path

import pytest

from jobs import (
    PATIENCE,
    cli,
    cli_json,
    final_report,
    finish,
    obedient_job,
    report_from,
    tell,
    wait_for_events,
)
from traces import load

STATUS = b'{"protocol": 1, "op": "status"}\n'


@pytest.fixture
def connect(job):
    """Opens a raw connection to the job. After the test, the job must still be well."""

    def open_connection():
        connection = opened.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(PATIENCE)
        connection.connect(str(next(Path(os.environ["SIDETRACE_DIR"]).glob("*.sock"))))
        return connection

    with contextlib.ExitStack() as opened:
        yield open_connection
        assert cli_json("capture", "-o", "after.json")[0]["outcome"] == "complete"
    assert finish(job) == ("", "")


def answer(connection):
    with connection.makefile("rb", buffering=0) as lines:
        return json.loads(lines.readline())


def ask(connection, **message):
    connection.sendall(json.dumps({"protocol": 1} | message).encode() + b"\n")
    return answer(connection)


def test_garbage_gets_an_error_and_the_connection_still_works(connect):
    connection = connect()
    noise = [random.Random(seed).randbytes(300).replace(b"\n", b"") for seed in range(50)]
    for line in [*noise, b"", b"[" * 100_000, b"GET / HTTP/1.1\r", b'{"protocol": 1}']:
        connection.sendall(line + b"\n")
        assert answer(connection)["reason"] == "protocol"
    assert "protocol 99" in ask(connection, protocol=99, op="status")["message"]
    assert "steps" in ask(connection, op="capture", request={"steps": "-1"})["message"]
    assert ask(connection, op="status")["type"] == "status"


def test_an_oversized_message_is_refused_at_once(connect):
    connection = connect()
    with contextlib.suppress(BrokenPipeError):
        connection.sendall(b"x" * 300_000)
    assert answer(connection)["reason"] == "too_large"


def test_clients_that_stall_hold_nobody_up(connect):
    connect().sendall(STATUS[:10])
    deaf = connect()
    deaf.setblocking(False)
    with pytest.raises(BlockingIOError):
        list(map(deaf.send, [STATUS * 100] * 10_000))


def test_too_many_connections_push_out_the_oldest_idle_one(job, client, connect):
    waiting = client("--until-stopped", "-o", "t.json")
    wait_for_events(job)
    idle = [connect() for _ in range(100)]
    assert answer(idle[0])["reason"] == "too_many"
    cli("stop")
    assert report_from(waiting, 0)["outcome"] == "complete"


@pytest.mark.parametrize("when", ["at once", "instead of writing"])
def test_a_client_that_disconnects_leaves_the_writing_to_the_job(job, connect, when):
    connection = connect()
    news = ask(
        connection, op="capture", request={"steps": "2", "output": os.path.abspath("t.json")}
    )
    while when != "at once" and not news["write"]:
        news = answer(connection)
    connection.close()
    assert final_report(job)["outcome"] == "complete"
    assert len(load("t.json").steps()) == 2


def test_a_client_that_stalls_instead_of_writing_blocks_no_later_capture(connect):
    connection = connect()
    news = ask(
        connection, op="capture", request={"steps": "1", "output": os.path.abspath("t.json")}
    )
    while not news["write"]:
        news = answer(connection)
    (report,) = cli_json("capture", "--steps", 2, "-o", "later.json")
    assert (report["outcome"], len(load("later.json").steps())) == ("complete", 2)


def test_the_socket_of_a_dead_job_vanishes(job):
    job.kill()
    job.wait()
    assert os.listdir(os.environ["SIDETRACE_DIR"])
    assert cli_json("ls") == os.listdir(os.environ["SIDETRACE_DIR"]) == []


def test_a_stopped_job_gives_a_specific_error(job):
    job.send_signal(signal.SIGSTOP)
    (report,) = cli_json("capture", status=4)
    assert (report["reason"], "is it stopped?" in report["message"]) == ("unreachable", True)
    job.send_signal(signal.SIGCONT)
    assert cli_json("capture")[0]["outcome"] == "complete"


def test_a_capture_from_outside_has_the_metadata_of_one_from_code(launch):
    def steps_and_captures():
        import sys

        import sidetrace

        sidetrace.capture(steps=1, output="inside.json")
        while not __import__("select").select([sys.stdin], [], [], 0.002)[0]:
            sidetrace.step()

    final_report(launch(steps_and_captures))
    cli("capture", "--steps", "1", "-o", "outside.json")
    inside, outside = load("inside.json"), load("outside.json")
    assert list(inside.json) == list(outside.json)
    assert inside.json["distributedInfo"] == outside.json["distributedInfo"]
    assert len(inside.steps()) == len(outside.steps()) == 1


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(("said", "version"), [({}, 1), ({"journal_version": 2}, 2)])
def test_a_client_gets_the_journal_version_that_it_reads(launch, said, version):
    job = launch(obedient_job)
    tell(job, "from fake_cuda import Cuda; cuda = Cuda(); cuda.launch('before')")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(next(Path(os.environ["SIDETRACE_DIR"]).glob("*.sock"))))
        request = {"output": os.path.abspath("t.json"), "activities": "kernel,user_annotation"}
        news = ask(connection, op="capture", request=request, **said)
        wait_for_events(job, 0)
        tell(job, "work(2); sidetrace._native.add_metadata('note', '5')")
        tell(job, "with sidetrace.span('matmul'): cuda.launch('gemm')")
        tell(job, "os.fork() and os.wait() or (sidetrace.instant('child'), sys.exit())")
        cli("stop")
        while not news["write"]:
            news = answer(connection)
        journal = Path(news["journal"]).read_bytes()
        cli("convert", news["journal"], "-o", "read.json")
    headers = [part[:4] for part in journal.split(journal[:12])[1:]]  # its own, and the child's
    assert [int.from_bytes(header, "little") for header in headers] == [version] * 2
    trace = load("read.json")
    (kernel,), (span,) = trace.spans("gemm"), trace.spans("matmul", "user_annotation")
    assert kernel["args"]["External id"] == span["args"]["External id"]
    assert (trace.steps(), trace.json["note"], "child" in trace.names()) == ([0, 1, 2], 5, True)
    assert trace.json["deviceProperties"][0]["id"] == 0
