"""Whole jobs: every rank at the same step, on one node and on two."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from jobs import (
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    json_lines,
    run,
    script,
    status_of,
    wait_until,
)
from traces import load, start

HOUR_NS = 3600 * 10**9


def rank_by_the_clock(began, port=None):
    """Ranks that keep step with each other, as collectives would make them, without PyTorch."""
    import os
    import select
    import sys
    import time

    import sidetrace

    sidetrace.start_server(port)
    behind = int(os.environ.get("BEHIND", 0))
    step = int((time.monotonic() - began) / 0.01)
    while not select.select([sys.stdin], [], [], max(0, began + 0.01 * step - time.monotonic()))[0]:
        sidetrace.step(10**6 + step - behind)
        sidetrace.instant("work")
        step += 1


@pytest.fixture
def ranks(spawn):
    def launch(port=None, **behind):
        command = script(rank_by_the_clock, time.monotonic(), port)
        started = []
        for rank in map(str, range(4)):
            world = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "4"}
            started.append(spawn(*command, env=world | {"BEHIND": behind.get(f"rank{rank}", "0")}))
            wait_until(lambda: status_of(started[-1]).get("step_seconds"))
        return started

    return launch


def windows(reports):
    return {tuple(load(report["output"]).steps()) for report in reports if report["output"]}


def outcomes(reports):
    return [(report["rank"], report["reason"]) for report in reports]


@pytest.mark.parametrize(
    "flags", ["", "--warmup-steps 2 --align 10", "--delay 300ms --warmup 50ms"]
)
def test_ranks_record_the_same_steps(ranks, flags):
    ranks(rank2="7")
    reports = cli_json("capture", "--steps", "3", "-o", "t.json", *flags.split())
    ((first, _, last),) = windows(reports)
    assert [Path(report["output"]).name for report in reports] == [
        f"t.rank{n}.json" for n in range(4)
    ]
    assert (last - first, first % 10 if "align" in flags else 0) == (2, 0)
    assert all(
        report["stages"][-3]["name"] == ("warmup" if flags else "pending") for report in reports
    )


def test_a_detached_capture_also_agrees(ranks):
    started = ranks(rank1="5")
    cli("capture", "--steps", "2", "--detach", "-o", "t.json")
    wait_until(lambda: all(status_of(rank)["stage"] == "idle" for rank in started))
    assert len(windows(status_of(rank)["capture"] for rank in started)) == 1


def test_ranks_picks_some(ranks):
    ranks()
    assert outcomes(cli_json("capture", "--ranks", "1,3")) == [(1, None), (3, None)]
    assert outcomes(cli_json("capture", "--ranks", "3-4", status=3)) == [
        (3, None),
        (4, "unreachable"),
    ]


@pytest.mark.parametrize("over_tcp", [False, True])
def test_a_dead_and_a_busy_rank_get_their_own_lines(ranks, over_tcp):
    port = free_port() if over_tcp else None
    started = ranks(port)
    cli("capture", "--pid", started[2].pid, "--until-stopped", "--detach")
    started[0].kill()  # it held the port, which another rank takes over
    started[0].wait()
    hosts = ["--hosts", port] if over_tcp else []
    wait_until(lambda: len(cli_json("ls", *hosts, status=None)) >= 3)
    reports = cli_json("capture", *hosts, status=3)
    assert outcomes(reports) == [(0, "unreachable"), (1, None), (2, "busy"), (3, None)]
    assert len(windows(reports)) == 1


def test_a_rank_far_behind_records_its_own_steps_and_says_so(ranks):
    ranks(rank3="500000")
    reports = cli_json("capture", status=3)
    assert outcomes(reports) == [(0, None), (1, None), (2, None), (3, "out_of_step")]
    assert len(windows(reports[:3])) == 1
    assert len(load(reports[3]["output"]).steps()) == 3


def test_a_rank_that_is_stopped_holds_up_no_other(ranks, client):
    started = ranks()
    started[1].send_signal(signal.SIGSTOP)
    reports = cli_json("capture", status=3)
    assert outcomes(reports) == [(0, None), (2, None), (3, None), (None, "unreachable")]
    assert reports[3]["pid"] == started[1].pid


def data_parallel():
    import os
    import time

    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    while not os.path.exists("end"):
        model(torch.ones(8)).sum().backward()
        optimizer.step()
        time.sleep(0.005)


def torchrun(*flags):
    return [sys.executable, "-m", "torch.distributed.run", *flags, *script(data_parallel)[1:]]


def check_whole_job(reports):
    traces = [load(report["output"]) for report in reports]
    assert [trace.json["distributedInfo"] for trace in traces] == [
        {"rank": rank, "world_size": 4, "backend": "gloo"} for rank in range(4)
    ]
    assert [len(steps) for steps in windows(reports)] == [3]
    assert len({trace.json["baseTimeNanoseconds"] for trace in traces}) == 1
    # One all-reduce is under way on all ranks at one moment, once the clocks are set right.
    reductions = [
        (start(span) - offset, start(span) + span["dur"] - offset)
        for trace in traces
        for span in trace.spans("gloo:all_reduce")[1:2]
        for offset in [(trace.report["clock_offset_ns"] or 0) // 1000]
    ]
    slack = sum(trace.report["clock_error_ns"] or 0 for trace in traces) // 1000 + 10
    assert len(reductions) == 4
    assert max(began for began, _ in reductions) < min(ended for _, ended in reductions) + slack


def wait_for_four_ranks(*command):
    def all_step():
        listed = json_lines(run([*command, "--json"], status=None).stdout)
        return len(listed) == 4 and all(each.get("step_seconds") for each in listed)

    wait_until(all_step)


@pytest.mark.usefixtures("_addon")
def test_torchrun_with_four_ranks_on_one_node(spawn):
    port = free_port()
    flags = ["--nproc-per-node=4", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    spawn(SIDETRACE, "run", "--listen", port, "--", *torchrun(*flags))
    try:
        wait_for_four_ranks(SIDETRACE, "ls")
        check_whole_job(cli_json("capture", "--steps", "3"))
        check_whole_job(cli_json("capture", "--steps", "3", "--hosts", port))
    finally:
        Path("end").touch()  # torchrun puts each rank in a session of its own


@pytest.fixture
def network(spawn):
    """Two nodes, 10.9.0.1 and 10.9.0.2. Gives for each the words that run a command there."""
    if run(["unshare", "--map-root-user", "--net", "--uts", "ip", "link"], status=None).returncode:
        pytest.skip("this user may not make network namespaces, or `ip` is missing")
    hold = ["--net", "--uts", "sh", "-c", "echo; exec cat"]

    def words_for(holder):
        holder.stdout.readline()
        return [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--net",
            "--uts",
            "--preserve-credentials",
        ]

    first = words_for(spawn("unshare", "--map-root-user", *hold))
    second_holder = spawn(*first, "unshare", *hold)
    nodes = [first, words_for(second_holder)]
    run(
        [
            *first,
            "ip",
            "link",
            "add",
            "wire",
            "type",
            "veth",
            "peer",
            "wire",
            "netns",
            second_holder.pid,
        ]
    )
    for number, node in enumerate(nodes, 1):
        steps = f"ip link set lo up; ip addr add 10.9.0.{number}/24 dev wire; ip link set wire up"
        run([*node, "sh", "-ec", f"{steps}; hostname 10.9.0.{number}"])
    return nodes


@pytest.mark.usefixtures("_addon")
def test_two_nodes_one_with_its_clock_shifted_and_then_cut_off(network, spawn, faults, monkeypatch):
    monkeypatch.setenv("SIDETRACE_TOKEN", "shared")
    Path("shifted").mkdir()
    Path("shifted/clock-ahead").touch()
    for number, (node, directory) in enumerate(zip(network, [".", "shifted"], strict=True)):
        flags = [
            "--nnodes=2",
            f"--node-rank={number}",
            "--nproc-per-node=2",
            "--master-addr=10.9.0.1",
        ]
        env = faults | {
            "GLOO_SOCKET_IFNAME": "wire",
            "SIDETRACE_DIR": os.path.abspath(f"node{number}"),
        }
        spawn(
            *node,
            SIDETRACE,
            "run",
            "--listen=0.0.0.0:9012",
            *torchrun(*flags),
            env=env,
            cwd=directory,
        )
    here, hosts = [*network[0], SIDETRACE], ["--hosts", "10.9.0.[1-2]"]
    try:
        wait_for_four_ranks(*here, "ls", *hosts)
        reports = json_lines(run([*here, "capture", "--steps", "3", "--json", *hosts]).stdout)
        check_whole_job(reports)
        for report, shift in zip(reports, [0, 0, HOUR_NS, HOUR_NS], strict=True):
            assert abs(report["clock_offset_ns"] - shift) <= report["clock_error_ns"]

        def all_have_events():
            statuses = json_lines(run([*here, "status", "--json", *hosts]).stdout)
            return all(s["stage"] == "collect" and s["capture"]["events"] for s in statuses)

        waiting = spawn(*here, "capture", "--until-stopped", "--json", *hosts)
        wait_until(all_have_events)
        run([*network[1], "ip", "link", "set", "wire", "down"])
        waiting.send_signal(signal.SIGINT)
        reports = list(map(json.loads, finish(waiting, 3)[0].splitlines()))
        assert outcomes(reports) == [(0, None), (1, None), (2, "unreachable"), (3, "unreachable")]
        assert reports[2]["message"].startswith("10.9.0.2:9012")
        assert load(reports[0]["output"]).recorded()
    finally:
        for number in range(2):
            for path in Path(f"node{number}").glob("*.sock"):
                os.kill(int(path.stem.split("-")[1]), signal.SIGKILL)
