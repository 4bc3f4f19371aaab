"""What release 0.1.0 wrote and said is still understood. The recordings are in its directory."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs import ROOT, cli, cli_json, json_lines
from traces import COMPLETE, load, verdict

RECORDED = ROOT / "tests/release-0.1.0"
ONE_STEP = ["work", "loss", "mark"]
# That release refuses any other op.
OPS = {"status", "capture", "stop", "cancel", "toggle", "commit", "alarm", "news", "written"}


def converted(name):
    result = cli("convert", RECORDED / f"{name}.sidetrace", "-o", "t.json")
    trace = load("t.json")
    assert (verdict(trace.report), trace.report["dropped"], result.stderr) == (COMPLETE, 0, "")
    return trace


def test_a_journal_with_steps_arguments_and_counters():
    trace = converted("steps")
    assert (trace.steps(), trace.names()) == ([1, 2, 3], ONE_STEP * 3)
    arguments = [
        [span["args"][key] for key in ("batch", "kind", "rate")] for span in trace.spans("work")
    ]
    assert arguments == [[batch, "café", 0.5] for batch in (1, 2, 3)]
    assert [point["args"]["value"] for point in trace.of_phase("C")] == [0.5, 0.25, 0.125]


def test_a_journal_with_python_calls():
    trace = converted("calls")
    calls = trace.counts("python_function")
    assert (trace.steps(), calls.total(), trace.report["events"]) == ([5, 6, 7], 24, 30)
    names = ["journals.py(8): train", "journals.py(5): forward", "<built-in function len>"]
    assert [calls[name] for name in names] == [1, 2, 2]
    assert trace.spans("journals.py(1): <module>")[0]["args"] == {
        "clipped": True,
        "unfinished": True,
    }


def test_a_journal_with_a_child_process():
    trace = converted("child")
    in_parent = Counter(
        (span["name"], span["pid"] == trace.report["pid"]) for span in trace.spans()
    )
    assert in_parent == {("parent", True): 1, ("load", False): 4}


def test_journals_of_the_flight_recorder():
    trace = converted("look-back")
    assert (trace.steps(), trace.names()) == ([9, 10], ONE_STEP * 2)
    trace = converted("snapshot")
    assert (trace.steps(), trace.names()) == ([7, 8, 9, 10, 11], [*ONE_STEP * 4, "open"])
    assert trace.spans("open")[0]["args"]["unfinished"]
    assert trace.report["flight"]["trigger"] == "snapshot"


@pytest.mark.parametrize("name", ["steps", "calls", "child", "look-back", "snapshot"])
def test_other_commands_read_the_journals(name):
    journal = RECORDED / f"{name}.sidetrace"
    assert len(cli_json("summary", journal)) == 1
    cli("convert", journal, "-o", "t.pftrace")


@pytest.fixture
def replay(spawn):
    """Starts the fake job, and gives its launcher and the recorded step of each rank."""

    def start(name):
        processes = json.loads((RECORDED / f"{name}.json").read_text())
        launcher = spawn(sys.executable, RECORDED / "replay.py", name)
        assert [launcher.stdout.readline() for _ in processes] == ["listening\n"] * len(processes)
        return launcher, [json.loads(each["status"][0])["status"]["step"] for each in processes[1:]]

    return start


def heard(role):
    """The last message with each op."""
    messages = json_lines(Path(f"heard-{role}.jsonl").read_text())
    assert all(message["protocol"] == 1 and message["op"] in OPS for message in messages)
    return {message["op"]: message for message in messages}


def check_traces(reports, ranks):
    assert [(each["rank"], verdict(each)) for each in reports] == [
        (n, COMPLETE) for n in range(ranks)
    ]
    for report in reports:
        trace = load(report["output"])
        assert (len(trace.steps()), trace.names()) == (3, ["work"] * 3)
        assert verdict(heard(report["rank"])["written"]["report"]) == COMPLETE
    assert list(heard("launcher")) == ["status"]
    assert not list(Path().glob("*.sidetrace"))


def test_its_ranks_are_listed_without_their_launcher(replay):
    _, steps = replay("two-ranks")
    assert [(each["rank"], each["step"]) for each in cli_json("ls")] == list(enumerate(steps))


def test_one_rank_is_captured(replay):
    replay("one-rank")
    check_traces(cli_json("capture", "--ranks", "0", "--steps", "3", "-o", "t.json"), ranks=1)
    assert heard(0)["capture"]["request"] == {"steps": "3", "output": str(Path.cwd() / "t.json")}
    assert not heard(0)["capture"].get("hold")


@pytest.mark.parametrize("by_launcher", [False, True])
def test_two_ranks_are_held_and_get_one_start(replay, by_launcher):
    launcher, steps = replay("two-ranks")
    target = ["--pid", launcher.pid] if by_launcher else []
    check_traces(cli_json("capture", *target, "--steps", "3", "-o", "t.json"), ranks=2)
    assert all(heard(rank)["capture"][key] for rank in (0, 1) for key in ("hold", "add_rank"))
    first, second = (heard(rank)["commit"]["request"] for rank in (0, 1))
    assert first == second == {"start_step": first["start_step"]}
    assert int(first["start_step"]) > max(steps)


def test_a_look_back_ends_at_one_step(replay):
    _, steps = replay("look-back")
    check_traces(cli_json("capture", "--last-steps", "3", "-o", "t.json"), ranks=2)
    assert [heard(rank)["capture"]["last_step"] for rank in (0, 1)] == [min(steps) - 1] * 2
