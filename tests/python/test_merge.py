"""Ranks on one timeline."""

from collections import Counter
from pathlib import Path

import pytest

from jobs import ROOT, cli, cli_json
from made_traces import launched, shared_trace, span, stepping_events, write
from test_perfetto import check_same
from traces import Trace


def write_rank(rank, ahead_us=0, path=None):
    """Every rank has the same pid, device and ids, as in containers."""
    events = [event | {"ts": event["ts"] + ahead_us} for event in stepping_events()]
    report = {"id": "job", "rank": rank, "clock_offset_ns": 1000 * ahead_us, "clock_error_ns": 9}
    return write(
        path or f"ranks/{9 - rank}.json",
        events,
        distributedInfo={"rank": rank, "world_size": 3},
        sidetrace=report,
        deviceProperties=[{"id": device, "name": f"card {device}"} for device in (0, 1)],
    )


def titles(trace):
    named = [entry for entry in trace.of_phase("M") if entry["name"] == "process_name"]
    assert len({entry["pid"] for entry in named}) == len(named)
    return {entry["pid"]: entry["args"]["name"] for entry in named}


@pytest.fixture
def ranks():
    return [write_rank(0), write_rank(1, 5_000_000), write_rank(2, -40)]


def test_ranks_line_up_and_share_no_pid_or_id(ranks):
    assert cli_json("merge", "ranks", "-o", "all.json") == [
        {"output": str(Path("all.json").absolute()), "traces": 3}
    ]
    trace = Trace("all.json")
    trace.check_nesting()
    trace.check_flows()
    title = titles(trace)
    assert sorted(title.values()) == [
        f"rank {rank}: {name}" for rank in range(3) for name in ("GPU 0", "python")
    ]
    assert [step["ts"] for step in trace.spans("ProfilerStep#2")] == [200] * 3
    assert len(trace.of_phase("s")) == 18

    launches = {e["args"]["correlation"]: e for e in trace.spans(category="cuda_runtime")}
    assert len(launches) == 18
    for kernel in trace.spans(category="kernel"):
        launch = launches[kernel["args"]["correlation"]]
        assert title[launch["pid"]].split(":")[0] == title[kernel["pid"]].split(":")[0]
        assert kernel["args"]["device"] == kernel["pid"]
    assert trace.json["deviceProperties"] == [{"id": n, "name": "card 0"} for n in range(3)]
    external = Counter(e["args"].get("External id") for e in trace.spans("forward 1"))
    assert list(external.values()) == [2, 2, 2]


def test_perfetto_keeps_the_ranks_apart(ranks):
    for output in ("all.json", "all.pftrace"):
        cli("merge", *ranks, "-o", output)
    slices, flows, _ = check_same("all.json", "all.pftrace")
    assert (len(slices), len({row[0] for row in slices}), len(flows)) == (63, 6, 18)


def test_xspace_names_the_rank_in_each_row_and_refuses_too_many_gpus(ranks):
    cli("merge", "ranks", "-o", "all.xplane.pb")
    data = Path("all.xplane.pb").read_bytes()
    assert all(text in data for text in (b"/device:GPU:2", b"rank 0: main", b"rank 2: main"))
    write("many.json", [launched("k", 1, 0, 1, 1)[0] | {"pid": pid} for pid in range(65)])
    assert "65 GPUs" in cli("merge", "many.json", "-o", "all.xplane.pb", status=1).stderr
    assert Path("all.xplane.pb").read_bytes() == data


def test_traces_of_one_rank_are_told_apart_by_their_files():
    journal = ROOT / "tests/journals/v1-gpu.sidetrace"
    cli("convert", journal, "-o", "t.json")
    cli("merge", journal, "t.json", "-o", "directory")
    trace = Trace("directory/merged.pt.trace.json.gz")
    trace.check_flows()
    assert len(trace.spans()) == 2 * len(Trace("t.json").spans())
    assert {title.split(": ")[0] for title in titles(trace).values()} == {
        f"rank 0 ({journal})",
        "rank 0 (t.json)",
    }


def test_an_earlier_output_in_the_directory_is_not_taken_for_a_rank(ranks):
    for _ in range(2):
        assert cli_json("merge", "ranks", "-o", "ranks/all.json")[0]["traces"] == 3


def test_real_ranks_lose_no_span():
    directory = shared_trace("two-ranks")
    cli("merge", directory, "-o", "all.json")
    spans = sum(len(Trace(path).of_phase("X")) for path in directory.iterdir())
    assert len(Trace("all.json").of_phase("X")) == spans


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("ranks bad.json", 1, "bad.json"),
        ("ranks far.json", 1, "far.json: its clock offset puts a time out of range"),
        ("ranks missing.json", 1, "cannot open missing.json"),
        ("ranks older.json", 1, "both an input and the output"),
        ("", 2, "are needed"),
        ("ranks -o t.sidetrace", 2, "only a capture"),
    ],
)
def test_a_bad_input_is_named_and_the_older_output_stays(ranks, words, status, cause):
    Path("bad.json").write_text("not a trace")
    far = 4 * 10**18
    write("far.json", [span("late", far // 1000, 1)], sidetrace={"clock_offset_ns": -far})
    Path("older.json").write_text("older")
    assert cause in cli("merge", "-o", "older.json", *words.split(), status=status).stderr
    assert [path.read_text() for path in Path().glob("older*")] == ["older"]
