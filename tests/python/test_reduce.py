"""`capture --reduce`, with each node a `sidetrace run --listen` on loopback."""

import contextlib
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import pytest

from jobs import (
    PATIENCE,
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    json_lines,
    script,
    wait_until,
)
from traces import COMPLETE, load, verdict

pytestmark = pytest.mark.usefixtures("_spools")


def ranks_of_a_node(ranks, began, late=(), slow=(), own_port=None):
    """Each step ends with a collective that all leave together, by the clock."""
    import os
    import select
    import subprocess
    import time

    if "RANK" not in os.environ:
        command = [sys.executable, *sys.argv]
        environments = (os.environ | {"RANK": str(n), "WORLD_SIZE": "16"} for n in ranks)
        for each in [subprocess.Popen(command, env=env) for env in environments]:
            each.wait()
        return

    import sidetrace

    rank = int(os.environ["RANK"])
    if own_port:
        sidetrace.start_server(own_port)
    period = 0.4 if rank in slow else 0.2
    step = int((time.monotonic() - began) / period)
    while not select.select([sys.stdin], [], [], 0)[0]:
        sidetrace.step(step)
        step += 1
        with sidetrace.span("augment"):
            time.sleep(0.12 if rank in late else 0.001)
        with sidetrace.span("wait" if slow else "gloo:all_reduce"):
            time.sleep(max(0.001, began + period * step - time.monotonic()))


class Cluster:
    def __init__(self, spawn):
        self.spawn, self.began = spawn, time.monotonic()
        self.ports, self.jobs, self.count = [], [], 0

    def add(self, count, late=(), slow=(), serves_itself=False, command=SIDETRACE):
        port = free_port()
        ranks = list(range(self.count, self.count + count))
        job = script(ranks_of_a_node, ranks, self.began, late, slow, serves_itself and port)
        if command != SIDETRACE:
            job[0] = Path(command).with_name("python")
        listen = [] if serves_itself else ["--listen", port]
        self.jobs.append(self.spawn(command, "run", *listen, "--", *job))
        self.ports.append(port)
        self.count += count
        wait_until(lambda: sum(bool(e.get("step_seconds")) for e in self.status()) == self.count)

    @property
    def hosts(self):
        return "--hosts", ",".join(map(str, self.ports))

    def status(self):
        return cli_json("status", *self.hosts, status=None)

    def wait_for_events(self, events):
        def have_events():
            return all(
                e["stage"] == "collect" and e["capture"]["events"] >= events for e in self.status()
            )

        wait_until(have_events)


@pytest.fixture
def cluster(spawn):
    return Cluster(spawn)


def fetched(reports):
    """The ranks whose traces are here. Nothing else may be left, here or on the nodes."""
    paths = {each["output"] for each in reports if each["output"]}
    assert {str(path.absolute()) for path in Path("out").iterdir()} == paths
    wait_until(lambda: os.listdir("spools") == [])
    return {each["rank"] for each in reports if each["output"]}


def standing_out(reports, kind):
    return {each["rank"] for each in reports if kind in each["stands_out"]}


def test_a_late_rank_is_found_and_fetched_with_a_typical_one(cluster):
    cluster.add(3)
    cluster.add(3, late=[4])
    capture = ("capture", *cluster.hosts, "--reduce", "--steps", "5")
    reports = cli_json(*capture, "-o", "out/")
    assert [(e["rank"], verdict(e), e["reduced"]) for e in reports] == [
        (rank, COMPLETE, True) for rank in range(6)
    ]
    assert len({(each["first_step"], each["last_step"]) for each in reports}) == 1
    assert {(each["summary"]["steps"], each["events"]) for each in reports} == {(5, 10)}
    assert standing_out(reports, "late") == {4}
    assert reports[4]["summary"]["late_seconds"] == pytest.approx(0.12, abs=0.04)
    (typical,) = (each["rank"] for each in reports if each["typical"])
    assert fetched(reports) == {4, typical} != {4}
    assert len(load(reports[4]["output"]).spans("augment")) == 5

    result = cli(*capture, "-o", "text/")
    print(result.stdout)
    assert "Ranks that stand out: 1 of 6.\n  late   rank 4 on " in result.stdout
    assert "5 other ranks" in result.stdout
    assert "Traces: 2 fetched, 4 discarded on their nodes." in result.stdout
    assert "1. The other ranks wait for rank 4" in result.stdout
    assert result.stderr == ""


def test_only_four_that_stand_out_are_fetched_and_are_judged_against_all(cluster):
    cluster.add(12, late=[1, 3, 5, 7, 9])
    output = cli("capture", *cluster.hosts, "--reduce", "--steps", "5", "-o", "out/").stdout
    assert "Ranks that stand out: 5 of 12." in output
    assert "Traces: 5 fetched, 7 discarded" in output
    assert len(os.listdir("out")) == 5
    assert "The other ranks wait for rank" in output  # though most of those fetched are late


def test_a_rank_with_slow_steps_is_found_without_collectives(cluster):
    cluster.add(3, slow=[1])
    reports = cli_json("capture", *cluster.hosts, "--reduce", "--duration", "2s", "-o", "out/")
    assert [each["stands_out"] for each in reports] == [[], ["slow"], []]
    assert reports[1]["summary"]["late_seconds"] is None
    assert fetched(reports) in ({0, 1}, {1, 2})


def test_a_rank_and_a_node_that_die_each_get_a_true_report(cluster, client):
    cluster.add(3)
    cluster.add(2)
    waiting = client(*cluster.hosts, "--reduce", "--until-stopped", "-o", "out/")
    cluster.wait_for_events(8)
    os.kill(cluster.status()[1]["pid"], signal.SIGKILL)
    os.killpg(cluster.jobs[1].pid, signal.SIGKILL)  # with its port
    wait_until(lambda: sum("stage" in each for each in cluster.status()) == 2)
    waiting.send_signal(signal.SIGINT)
    reports = json_lines(finish(waiting, 3)[0])
    assert [(each["outcome"], each["reason"]) for each in reports] == [
        ("complete", None),
        ("truncated", "killed"),
        ("complete", None),
        ("failed", "unreachable"),
        ("failed", "unreachable"),
    ]
    assert standing_out(reports, "failed") == {1, 3, 4}
    assert load(reports[1]["output"]).spans("augment")
    assert len(os.listdir("out")) == 2


def test_a_node_that_dies_after_its_summary_loses_only_the_trace(cluster, client):
    cluster.add(1, late=[0])
    cluster.add(2)
    waiting = client(*cluster.hosts, "--reduce", "--until-stopped", "-o", "out/")
    cluster.wait_for_events(12)
    cli("stop", "--hosts", cluster.ports[0])
    wait_until(lambda: len(os.listdir("spools")) == 2)  # the first node has sent its summary
    os.killpg(cluster.jobs[0].pid, signal.SIGKILL)
    cli("stop", "--hosts", cluster.ports[1])
    reports = json_lines(finish(waiting, 3)[0])
    assert verdict(reports[0]) == ("failed", "write", "unreachable")
    assert reports[0]["stands_out"] == ["late", "failed"]
    assert fetched(reports) in ({1}, {2})


def test_traces_are_fetched_from_a_job_that_has_exited(cluster, client):
    cluster.add(2)
    waiting = client(*cluster.hosts, "--reduce", "--until-stopped", "-o", "out/")
    cluster.wait_for_events(4)
    finish(cluster.jobs[0])
    reports = json_lines(finish(waiting, 3)[0])
    assert [verdict(each) for each in reports] == [("truncated", "collect", "exit")] * 2
    assert fetched(reports) == {0, 1}


@pytest.mark.parametrize("port", ["the job's own", "of 0.1.0"])
def test_a_port_that_cannot_reduce_sends_whole_traces_which_are_compared(cluster, port):
    old = Path(os.environ.get("RELEASE_0_1_0", ""), "bin", "sidetrace")
    if port == "of 0.1.0" and not old.exists():
        pytest.skip("it is in make test-matrix only")
    cluster.add(3)
    how = {"command": old} if port == "of 0.1.0" else {"serves_itself": True}
    cluster.add(2, late=[4], **how)
    result = cli("capture", *cluster.hosts, "--reduce", "--steps", "5", "-o", "out/", "--json")
    reports = json_lines(result.stdout)
    assert f"127.0.0.1:{cluster.ports[1]} cannot reduce, so 2 whole traces came" in result.stderr
    assert [each["reduced"] for each in reports] == [True] * 3 + [False] * 2
    assert len({(each["first_step"], each["last_step"]) for each in reports}) == 1
    assert standing_out(reports, "late") == {4}
    assert fetched(reports) - {0, 1, 2} == {3, 4}


def open_spools():
    """The journals of this test that some process holds open."""
    links = []
    for path in Path("/proc").glob("[0-9]*/comm"):
        with contextlib.suppress(OSError):
            if path.read_text() == "sidetrace-port\n":
                links += map(os.readlink, path.with_name("fd").iterdir())
    return [link for link in links if link.startswith(os.path.abspath("spools"))]


def test_a_node_keeps_a_trace_without_a_name_and_only_while_its_caller_stays(cluster):
    cluster.add(1)
    token = Path(os.environ["SIDETRACE_DIR"], "token").read_text().strip()
    with (
        socket.create_connection(("127.0.0.1", cluster.ports[0]), PATIENCE) as connection,
        connection.makefile("rb") as lines,
    ):
        for message in (
            {"op": "token", "token": token},
            {"op": "attach", "pid": cluster.status()[0]["pid"]},
            {"op": "capture", "reduce": True, "journal_version": 2, "request": {"steps": "2"}},
        ):
            connection.sendall(json.dumps({"protocol": 1} | message).encode() + b"\n")
        answer = next(each for each in map(json.loads, lines) if each["type"] == "summary")
        assert (answer["summary"]["whole_steps"], answer["report"]["output"]) == (2, None)
        wait_until(lambda: os.listdir("spools") == [])
        assert cluster.status()[0]["stage"] == "idle"
        assert len(wait_until(open_spools)) == 1
    wait_until(lambda: not open_spools())


def test_it_needs_hosts():
    assert "--reduce needs --hosts" in cli("capture", "--reduce", status=2).stderr
