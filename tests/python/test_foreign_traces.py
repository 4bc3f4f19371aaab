"""Chrome's JSON from any tool, and our own .pftrace files."""

import json
from pathlib import Path

import pytest

from gpu_job import MS, repeated
from jobs import cli, cli_json, result_of
from made_traces import arrow, shared_trace, span, write
from perfetto_engine import query
from test_costs import H100, two_layers, with_modules


def totals(path):
    (summary,) = cli_json("summary", path)
    return {o["name"]: (o["calls"], round(1e6 * o["self_seconds"])) for o in summary["operators"]}


def test_spans_of_any_category_are_listed_and_can_be_steps():
    plain = span("outer", 0, 30)
    del plain["cat"]
    write("t.json", [plain, span("inner", 5, 20, "Node"), span("ProfilerStep#3", 0, 40, "mine")])
    assert totals("t.json") == {"outer": (1, 10), "inner": (1, 20)}
    assert cli_json("summary", "t.json")[0]["step_time"]["median_seconds"] == 40e-6


@pytest.mark.parametrize(
    ("call", "work"), [("xpu_runtime", "kernel"), ("mtia_runtime", "mtia_ccp_events")]
)
def test_other_accelerators_work_is_tied_to_its_operators(call, work):
    job = repeated(lambda job: job.op("aten::mm", 10 * MS))
    for event in job.events:
        event["cat"] = {"cuda_runtime": call, "kernel": work}.get(event["cat"], event["cat"])
    assert job.rows("operator")["aten::mm"]["device_seconds"] == 0.04


def point(phase, name, ts, tid=1, pid=1, **more):
    return {"ph": phase, "cat": "c", "name": name, "pid": pid, "tid": tid, "ts": ts} | more


@pytest.mark.parametrize(("begin", "end"), ["be", "SF"])
def test_async_events_pair_by_id_however_they_overlap(begin, end):
    big = 2**64 - 1
    events = [
        *(point(begin, "fetch", 0, id=big), point(begin, "fetch", 5, id=big - 1)),
        *(point(end, "fetch", 20, tid=2, id=big), point(end, "", 40, id=big - 1)),
        *(point(begin, "parse", 10, id="0x1"), point(end, "parse", 17, pid=2, id="0x1")),
        *(
            point(begin, "own", 0, id2={"local": 1}),
            point(begin, "own", 1, pid=2, id2={"local": 1}),
        ),
        *(point(end, "own", 2, id2={"local": 1}), point(end, "own", 5, pid=2, id2={"local": 1})),
        *(point(end, "never begun", 50, id=9), point("O", "object", 50, id=9)),
    ]
    warning = cli("summary", write("t.json", events)).stderr
    assert totals("t.json") == {"fetch": (2, 55), "parse": (1, 7), "own": (2, 6)}
    assert "no begin, left out: 1" in warning
    assert "unsupported phases, left out: 1" in warning


@pytest.mark.peers
@pytest.mark.parametrize("output", ["out.json", "out.pftrace"])
def test_flow_steps_and_wide_ids_survive_in_perfetto(output):
    tids = [2**63 + 5, 2, 3]
    spans = [span(name, 10 * at, 8, "Op", 1, tids[at]) for at, name in enumerate("abc")]
    flows = [point(phase, "f", 10 * at + 1, tids[at], id=2**63) for at, phase in enumerate("stt")]
    bound = [
        span("d", 40, 8, "Op", 1, 2) | {"bind_id": "0x7", "flow_out": True},
        span("e", 50, 8, "Op", 1, 3) | {"bind_id": "0x7", "flow_in": True},
    ]
    write("t.json", spans + flows + bound)
    assert cli("convert", "t.json", "--min-duration", "1us", "-o", output).stderr == ""
    pairs = "select a.name || b.name from flow join slice a on a.id = slice_out join slice b on "
    (found,) = query(output, pairs + "b.id = slice_in order by 1")
    assert [pair for (pair,) in found] == ["ab", "bc", "de"]


def made():
    job = repeated(two_layers)
    job.events += [span("of no length", 3, 0), *arrow(1, job.events[2], job.events[4])]
    job.events += [span("crossing", job.now - 3, 10), point("C", "loss", 5, args={"value": 0.5})]
    return job.write(rank=3, **H100)


def captured():
    assert result_of(with_modules) == "complete"
    return "t.json"


@pytest.mark.parametrize(
    "source", [made, captured, lambda: shared_trace("tracelens/h100-qwen.json.gz")]
)
def test_a_pftrace_reads_as_the_trace_that_it_was_made_from(source):
    path = source()
    Path("out").mkdir()
    cli("convert", path, "-o", "out/t.pftrace")
    for view in ("operator", "module", "idle", "line"):
        ours, original = (cli_json("summary", each, "--by", view)[0] for each in ("out", path))
        for summary in ours, original:
            del summary["trace"]
            (summary["report"] or {}).pop("output", None)
            summary["operators"] = [o for o in summary["operators"] if o["category"] != "other"]
        assert ours == original


def test_counters_and_flows_come_back_from_a_pftrace():
    cli("convert", made(), "-o", "t.pftrace")
    cli("convert", "t.pftrace", "-o", "back.json")
    events = json.loads(Path("back.json").read_text())["traceEvents"]
    assert [(e["name"], e["args"]) for e in events if e["ph"] == "C"] == [("loss", {"value": 0.5})]
    assert sorted(event["ph"] for event in events if event.get("cat") == "ac2g") == ["f", "s"]


def test_a_cut_or_damaged_pftrace_is_named():
    write("t.json", [span(f"op {at}", at * 10, 5) for at in range(30_000)])
    cli("convert", "t.json", "-o", "t.pftrace")
    whole = Path("t.pftrace").read_bytes()
    Path("cut.pftrace").write_bytes(whole[:-9])
    Path("bad.pftrace").write_bytes(whole[:200] + bytes(99) + whole[299:])
    assert "is cut short" in cli("summary", "cut.pftrace").stderr
    assert 10_000 < len(totals("cut.pftrace")) < 30_000
    assert "a packet is damaged" in cli("summary", "bad.pftrace", status=1).stderr


@pytest.mark.parametrize("ends", [("inner", "outer"), ("", "")])
def test_async_events_with_one_id_nest(ends):
    events = [point("b", "outer", 0, id=1), point("b", "inner", 10, id=1)]
    events += [point("e", ends[0], 60, id=1), point("e", ends[1], 100, id=1)]
    (summary,) = cli_json("summary", write("t.json", events))
    assert [row["self_seconds"] for row in summary["operators"]] == [50e-6, 50e-6]
