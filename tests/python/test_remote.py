"""Captures over TCP, on loopback."""

import contextlib
import json
import os
import signal
import socket
import threading
from pathlib import Path

import pytest

import sidetrace
from jobs import (
    PATIENCE,
    SIDETRACE,
    cli,
    cli_json,
    final_report,
    finish,
    free_port,
    obedient_job,
    report_from,
    result_of,
    script,
    status_of,
    stepping_job,
    tell,
    wait_for_events,
    wait_until,
)
from traces import COMPLETE, load, verdict

ONCE = {"num_tracing_attempts": 1, "timeout_s": 0}
pytestmark = pytest.mark.usefixtures("_spools")


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def served(spawn, port):
    """A stepping job under `run --listen`."""
    job = spawn(SIDETRACE, "run", "--listen", port, "--", *script(stepping_job))
    wait_until(lambda: status_of(job).get("step_seconds"))
    return job


def own_token():
    return Path(os.environ["SIDETRACE_DIR"], "token").read_text().strip()


def is_listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def test_the_trace_streams_back_and_leaves_nothing_behind(served, port):
    (report,) = cli_json("capture", "--hosts", f"localhost:{port}", "--steps", "2", "-o", "t.json")
    trace = load("t.json")
    assert (verdict(report), report["output"]) == (COMPLETE, os.path.abspath("t.json"))
    assert (len(trace.steps()), report["pid"]) == (2, served.pid)
    assert abs(trace.report["clock_offset_ns"]) <= trace.report["clock_error_ns"] > 0
    assert final_report(served)["outcome"] == "complete"
    wait_until(lambda: os.listdir("spools") == [])
    assert not list(Path().glob("*.sidetrace"))
    assert finish(served) == ("", "")
    wait_until(lambda: not is_listening(port))


def test_the_default_address_is_loopback_and_the_token_is_private(served, port):
    assert is_listening(port)
    assert not is_listening(port, "127.0.0.2")
    assert Path(os.environ["SIDETRACE_DIR"], "token").stat().st_mode & 0o777 == 0o600
    assert len(own_token()) == 48
    assert own_token() not in cli("status", "--hosts", port, "--json").stdout


def test_every_command_takes_hosts(served, port, client):
    hosts = ("--hosts", f":{port}")
    assert [each["pid"] for each in cli_json("ls", *hosts)] == [served.pid]
    waiting = client("--until-stopped", "-o", "t.json.gz", *hosts)
    wait_for_events(served)
    cli("toggle", "off", "cpu_op", *hosts)
    assert cli_json("status", *hosts)[0]["paused"] == "cpu_op"
    cli("stop", *hosts)
    assert verdict(report_from(waiting, 0)) == COMPLETE
    assert load("t.json.gz").spans("paused: cpu_op")


def test_a_token_comes_from_a_file_or_the_environment(spawn, port):
    Path("token").write_bytes(b"\xef\xbb\xbf s3cret words\r\n")
    command = ["run", "--listen", port, "--token-file", "token", "--", *script(stepping_job)]
    job = spawn(SIDETRACE, *command)
    wait_until(lambda: status_of(job))
    capture = ("capture", "--hosts", port, "--duration", "1ms")
    cli(*capture, "--token-file", "token")
    cli(*capture, env={"SIDETRACE_TOKEN": "s3cret words"})
    cli(*capture, env={"SIDETRACE_TOKEN_FILE": "token"})
    assert "no token here" in cli(*capture, status=4).stderr
    for wrong in ("s3cret", "s3cret words!"):
        errors = cli(*capture, env={"SIDETRACE_TOKEN": wrong}, status=4).stderr
        assert f"(denied): 127.0.0.1:{port}: the token is wrong" in errors
        assert "s3cret" not in errors


@pytest.mark.parametrize("death", [signal.SIGKILL, None])
def test_the_trace_of_a_job_that_ends_still_arrives(served, port, client, death):
    waiting = client("--hosts", port, "--until-stopped", "-o", "t.json")
    wait_for_events(served)
    served.send_signal(death) if death else finish(served)
    assert verdict(report_from(waiting, 3)) == (
        "truncated",
        "collect",
        "killed" if death else "exit",
    )
    assert load("t.json").spans("work")
    wait_until(lambda: os.listdir("spools") == [])


def test_a_capture_whose_caller_dies_is_cancelled(served, port, client):
    waiting = client("--hosts", port, "--until-stopped")
    wait_for_events(served)
    waiting.kill()
    assert final_report(served)["outcome"] == "cancelled"
    wait_until(lambda: os.listdir("spools") == [])


@contextlib.contextmanager
def conversation(port):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:

        def ask(raw=None, **message):
            with contextlib.suppress(ConnectionError):
                connection.sendall(raw or json.dumps({"protocol": 1} | message).encode() + b"\n")
            return json.loads(lines.readline())

        with connection.makefile("rb") as lines:
            yield ask


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ({"op": "list"}, "denied"),
        ({"op": "token"}, "denied"),
        ({"op": "hello", "protocol": 2}, "protocol"),
        ({"raw": b"GET / HTTP/1.1\r\n\r\n"}, "protocol"),
        ({"raw": b'{"protocol": 1, "op'}, "protocol"),
        ({"raw": b"x" * 300_000}, "too_large"),
    ],
)
def test_a_bad_caller_is_told_why_and_training_goes_on(served, port, message, reason):
    with conversation(port) as ask:
        assert ask(**message)["reason"] == reason
    assert cli_json("capture", "--hosts", port)[0]["outcome"] == "complete"


def test_a_caller_chooses_no_path_and_reaches_no_other_job(served, port, launch):
    other = launch(stepping_job)
    assert len(cli_json("ls", "--hosts", port)) == 1
    for pid, reason in ((other.pid, "unreachable"), (served.pid, "invalid")):
        with conversation(port) as ask:
            assert ask(op="token", token=own_token()) == {"type": "ok"}
            answer = ask(op="attach", pid=pid)
            if answer["type"] == "ok":
                answer = ask(op="capture", request={"output": os.path.abspath("chosen.json")})
            assert answer["reason"] == reason
    assert not list(Path().glob("chosen*"))


@pytest.fixture
def impostor():
    """Serves a port with a function from each line that comes to the bytes of its answer."""
    listener = socket.create_server(("127.0.0.1", 0))

    def talk(connection, answer):
        with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError):
            for line in lines:
                connection.sendall(answer(line))

    def accept(answer):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=talk, args=(listener.accept()[0], answer)).start()

    def start(answer):
        threading.Thread(target=accept, args=(answer,)).start()
        return f"127.0.0.1:{listener.getsockname()[1]}"

    with listener:
        yield start
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not answer as sidetrace does"),
        (b"x" * 300_000, "does not answer as sidetrace does"),
        (b'{"type": "o', "is it stopped, or not sidetrace?"),
        (b'{"type": "error", "reason": "protocol", "message": "it speaks 2"}\n', "it speaks 2"),
    ],
    ids=["http", "oversized", "half", "version"],
)
def test_something_else_on_the_port_is_named_and_gets_no_token(impostor, reply, told):
    heard = []
    address = impostor(lambda line: heard.append(line) or reply)
    (report,) = cli_json("capture", "--hosts", address, env={"SIDETRACE_TOKEN": "s3cret"}, status=4)
    assert report["message"].startswith(address)
    assert told in report["message"]
    assert [b"s3cret" in line for line in heard] == [False]


def test_names_from_a_server_stay_inside_the_output_directory(impostor):
    with sidetrace.record(output="made.sidetrace") as capture:
        sidetrace.instant("theirs")
    report = capture.wait() | {"output": os.path.abspath("escaped.json")}
    journal = Path("made.sidetrace").read_bytes()
    status = {"pid": 7, "rank": 0, "host": "../../\x1b[2J", "step": None}
    answers = {
        "clock": [{"type": "clock", "unix_ns": 10**18}],
        "list": [{"type": "status", "status": status}, {"type": "ok"}],
        "capture": [
            {
                "type": "news",
                "write": True,
                "journal": os.path.abspath("made.sidetrace"),
                "report": report,
            },
            {"type": "file", "size": len(journal)},
        ],
    }

    def answer(line):
        op = json.loads(line)["op"]
        lines = "".join(json.dumps(each) + "\n" for each in answers.get(op, [{"type": "ok"}]))
        return lines.encode() + (journal if op == "capture" else b"")

    before = set(Path().rglob("*"))
    (result,) = sidetrace.trace(impostor(answer), "deep/logs")
    output = Path(result.output).relative_to(Path.cwd())
    assert set(Path().rglob("*")) == before | {Path("deep"), Path("deep/logs"), output}
    assert (output.parent, load(output).names()) == (Path("deep/logs"), ["theirs"])


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--hosts", "node[3-1]"], "node[01-16,20]"),
        (["--hosts", "a:99999"], "not an address"),
        (["--hosts", ","], "empty"),
        (["--ranks", "1-"], "0,4-7"),
        (["--hosts", "1", "--detach"], "streams back"),
        (["--hosts", "1", "--pid", "1"], "--ranks"),
    ],
)
def test_bad_usage(arguments, told):
    assert told in cli("capture", *arguments, status=2).stderr


def test_trace_has_torch_xlas_arguments(served, port):
    (report,) = sidetrace.trace(f"localhost:{port}", "logs", 50, 1, 1, 0, 20, 0, 1)
    assert (verdict(report), Path(report.output).parent) == (COMPLETE, Path("logs").absolute())
    assert report.output.endswith(".json.gz")
    assert (report.stages[0].seconds >= 0.02, report.stages[1].seconds >= 0.05) == (True, True)
    assert (list(report.sources), bool(load(report.output).spans("work"))) == (["samples"], True)
    (report,) = sidetrace.trace(f":{port},localhost:{port}", "logs", host_tracer_level=0, steps=4)
    assert (len(load(report.output).steps()), report.events) == (4, 0)
    for bad in ({"duration_ms": 0}, {"host_tracer_level": 4}, {"steps": -1}, {"interval_s": 0}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            sidetrace.trace_detached(f":{port}", "logs", **bad)


def test_an_error_comes_through_the_handle_and_names_each_host(port):
    future = sidetrace.trace_detached(f"127.0.0.[1-2]:{port}", "logs", **ONCE)
    with pytest.raises(RuntimeError, match=rf"(?s)0\.1:{port}: .*refused.*0\.2:{port}") as caught:
        future.result(PATIENCE)
    assert [report.reason for report in caught.value.reports] == ["unreachable"] * 2


def test_trace_tries_again_until_the_server_is_up_but_not_with_a_wrong_token(launch, port):
    job = launch(obedient_job, env={"SIDETRACE_TOKEN": "right"})
    for name in ("right", "wrong"):
        Path(name).write_text(name)
    patient = {"duration_ms": 1, "timeout_s": 3600}
    future = sidetrace.trace_detached(
        f":{port}", "logs", interval_s=0.01, token_file="right", **patient
    )
    assert tell(job, f"result = sidetrace.start_server({port})") == port
    assert future.result(PATIENCE)[0].outcome == "complete"
    with pytest.raises(sidetrace.CaptureError, match="denied"):
        sidetrace.trace(f":{port}", "logs", token_file="wrong", **patient)


@pytest.mark.parametrize("waits", [True, False])
def test_a_training_loop_traces_itself(waits):
    def job(waits):
        import time

        import sidetrace

        port = sidetrace.start_server(0)
        future = sidetrace.trace_detached(
            f"localhost:{port}", "t.json", steps=3 if waits else 10**9
        )
        collects = []
        sidetrace.on_stage(lambda stage, report: stage == "collect" and collects.append(1))
        while not (future.done() if waits else len(collects) > 5):
            sidetrace.instant("work")
            sidetrace.step()
            collects += collects[:1]
            time.sleep(0.001)
        return waits and future.result()[0].outcome

    assert result_of(job, waits) == (waits and "complete")
    assert load("t.json").report["reason"] == (None if waits else "exit")
    assert os.listdir("spools") == []


def test_a_port_that_is_taken_is_an_error_and_the_job_goes_on(served, port, spawn, launch):
    other = launch(obedient_job)
    tell(other, "import pytest")
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        for taken, told in ((port, "another job"), (stranger.getsockname()[1], "in use")):
            tell(other, f"pytest.raises(OSError, sidetrace.start_server, {taken}).match('{told}')")
    assert "another job" in cli("run", "--listen", port, "--", "true").stderr
