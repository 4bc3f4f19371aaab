"""Cutting a trace down, and writing other tools' JSON in our formats."""

from pathlib import Path

import pytest

from jobs import ROOT, cli, cli_json, result_of
from made_traces import HOST, arrow, launched, shared_trace, span, stepping_events, write
from traces import Trace, load


def cut(*options, events=None):
    cli("convert", write("t.json", events or stepping_events()), *options, "-o", "cut.json")
    trace = Trace("cut.json")
    trace.check_flows()
    return trace


def names(trace, category):
    return [event["name"] for event in trace.spans(category=category)]


def flow_ids(trace):
    return sorted(flow["id"] for flow in trace.of_phase("s"))


def test_a_step_keeps_the_gpu_work_that_it_launched_and_no_other():
    trace = cut("--steps", "2")
    assert names(trace, "user_annotation") == ["ProfilerStep#2", "forward 2"]
    assert names(trace, "kernel") == ["long 2", "short 2"]
    assert names(trace, "gpu_user_annotation") == ["forward 2"]
    assert flow_ids(trace) == [20, 21]
    assert trace.row_title(trace.spans("forward 2")[0]) == "main"
    assert "sidetrace" not in trace.json
    assert cut("--steps", "2-9").steps() == [2, 3]


def test_work_whose_launch_is_not_in_the_trace_goes_by_its_time():
    orphans = [launched(f"at {ts}", ts, 0, ts, 1)[0] for ts in (105, 205)]
    trace = cut("--steps", "2", events=stepping_events() + orphans)
    assert names(trace, "kernel") == ["at 205", "long 2", "short 2"]


def test_a_range_keeps_whole_what_runs_in_it():
    counter = [
        {"ph": "C", "name": "n", "pid": HOST, "tid": HOST, "ts": ts, "args": {"n": ts}}
        for ts in (150, 230)
    ]
    trace = cut("--from", "122us", "--to", "140us", events=stepping_events() + counter)
    assert names(trace, "kernel") == ["long 1"]
    assert names(trace, "cuda_runtime") == ["launch long 2", "launch short 2"]
    assert [step["dur"] for step in trace.step_spans()] == [100]
    assert [sample["args"] for sample in trace.of_phase("C")] == [{"n": 230}]
    assert flow_ids(trace) == []


def test_short_spans_go_with_their_flows_but_steps_stay():
    assert flow_ids(cut("--min-duration", "5us")) == [10, 20, 30]
    assert flow_ids(cut("--min-duration", "6us")) == []  # not moved to the spans around them
    assert [event["name"] for event in cut("--min-duration", "1s").spans()] == [
        f"ProfilerStep#{step}" for step in (1, 2, 3)
    ]


def test_a_flow_from_the_middle_of_a_span_stays_with_it():
    events = [span("a", 0, 10), span("gone", 1, 1), span("b", 20, 10)]
    events += arrow(1, span("", 5, 0), span("", 25, 0))
    assert flow_ids(cut("--min-duration", "5us", events=events)) == [1]


def stepping_capture():
    import sidetrace

    with sidetrace.record(output="t.sidetrace") as capture:
        for step in range(5):
            with sidetrace.span(f"work {step}"):
                sidetrace.instant("mark")
            sidetrace.step()
    return capture.wait().outcome


def test_the_report_of_a_cut_trace_describes_what_is_left():
    assert result_of(stepping_capture) == "complete"
    cli("convert", "t.sidetrace", "-o", "whole.json")
    for source in ("t.sidetrace", "whole.json"):
        (report,) = cli_json("convert", source, "--steps", "1-2", "-o", "cut.json.gz")
        trace = load("cut.json.gz")
        assert trace.names() == ["work 1", "mark", "work 2", "mark"]
        assert (report["first_step"], report["last_step"], report["events"]) == (1, 2, 4)


def test_json_written_again_is_what_the_journal_gives():
    cli("convert", ROOT / "tests/journals/v1-gpu.sidetrace", "-o", "a.json")
    cli("convert", "a.json", "--to", "1000s", "-o", "b.json")
    before, after = load("a.json"), load("b.json")
    assert sorted(map(repr, before.events)) == sorted(map(repr, after.events))
    assert before.json["deviceProperties"] == after.json["deviceProperties"]


def test_the_steps_of_a_real_trace_share_out_its_kernels():
    source = shared_trace("a100-nccl.json.gz")
    cli("convert", source, "--steps", "5", "-o", "cut.json")
    whole, part = Trace(source), Trace("cut.json")
    part.check_flows()
    assert part.steps() == [5]
    assert len(part.spans(category="kernel")) == 2700 // 3
    launches = {event["args"]["correlation"] for event in part.spans(category="cuda_runtime")}
    work = [e for e in whole.events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    work = [event for event in work if event["args"]["correlation"] in launches]
    assert len([flow for flow in part.of_phase("s") if flow["cat"] == "ac2g"]) == len(work)


def test_shapes_in_a_journal_of_version_1_are_read_alike_in_a_bundle_or_not():
    cli("convert", ROOT / "tests/journals/v1-shapes.sidetrace", "-o", "t.json")
    keys = ("Input Dims", "Input Strides", "Input type", "Concrete Inputs")
    shapes = [[each["args"][key] for key in keys] for each in load("t.json").spans("aten::neg_")]
    assert shapes == 4 * [[[[2, 3]], [[3, 1]], ["float"], [""]]]


def test_json_becomes_xspace():
    cli("convert", write("t.json", stepping_events()), "-o", "t.xplane.pb")
    data = Path("t.xplane.pb").read_bytes()
    assert all(text in data for text in (b"/device:GPU:0", b"/host:CPU", b"long 2"))


def test_json_that_was_cut_short_is_made_whole_with_a_warning():
    Path("t.json").write_text(Path(write("t.json", stepping_events())).read_text()[:-300])
    assert "t.json: " in cli("convert", "t.json", "-o", "whole.json").stderr
    assert Trace("whole.json").steps() == [1, 2, 3]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("t.json --steps 7", 1, "from step 1 to 3"),
        ("t.json --from 1s", 1, "lasts 0.000364 s"),
        ("t.json --steps 3 --to 10us", 1, "outside --from and --to"),
        ("stepless.json --steps 1", 1, "has no steps"),
        ("t.pftrace", 1, "not in the form that sidetrace writes"),
        ("t.json --steps 3-2", 2, "such as 5 or 5-7"),
        ("t.json --steps 3-", 2, "such as 5 or 5-7"),
        ("t.json --steps -3", 2, "such as 5 or 5-7"),
        ("t.json --min-duration soon", 2, "takes a time"),
        ("t.json --from 2s --to 1s", 2, "later than --from"),
        ("t.json --steps 1 -o t.sidetrace", 2, "cannot be cut"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why_and_leaves_the_older_output(words, status, cause):
    write("t.json", stepping_events())
    write("stepless.json", [span("work", 1, 1)])
    Path("t.pftrace").write_text("\n\x00")
    Path("older.json").write_text("older")
    assert cause in cli("convert", "-o", "older.json", *words.split(), status=status).stderr
    assert [path.read_text() for path in Path().glob("older*")] == ["older"]
