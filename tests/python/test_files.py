"""`convert` and `summary`."""

import gzip
import json
from pathlib import Path

import pytest

import sidetrace
from jobs import cli, cli_json
from traces import load


@pytest.fixture
def journal():
    sidetrace.step(0)
    capture = sidetrace.capture(steps=3, output="t.sidetrace")
    for _ in range(4):
        sidetrace.step()
        with sidetrace.span("outer \x1b[31m"):
            for _ in range(5):
                with sidetrace.span("inner"):
                    sum(range(1000))
    return capture.wait().output


def test_convert_keeps_everything_through_each_format(journal, tmp_path):
    assert cli("convert", journal, "-o", "a.json.gz").stdout == f"{tmp_path}/a.json.gz\n"
    (report,) = cli_json("convert", "a.json.gz", "--output", "b.json")
    assert (report["outcome"], report["events"]) == ("complete", 18)
    assert gzip.decompress(Path("a.json.gz").read_bytes()) == Path("b.json").read_bytes()
    cli("convert", journal, "-o", "copy.sidetrace")
    cli("convert", "copy.sidetrace", "-o", "directory")
    assert load("directory/copy.pt.trace.json.gz").events == load("b.json").events
    assert "only a capture" in cli("convert", "b.json", "-o", "no.sidetrace", status=1).stderr


def test_summary_gives_the_same_figures_for_a_journal_and_its_json(journal):
    cli("convert", journal, "-o", "t.json.gz")
    from_journal, from_json = cli_json("summary", journal, "t.json.gz")
    assert from_journal["operators"] == from_json["operators"]
    assert from_journal["steps"] == from_json["steps"]

    trace = load("t.json.gz")
    inner, outer = (
        float(sum(s["dur"] for s in trace.spans(n))) / 1e6 for n in ("inner", "outer \x1b[31m")
    )
    figures = {
        o["name"]: (o["calls"], o["total_seconds"], o["self_seconds"])
        for o in from_json["operators"]
    }
    assert figures == {
        "inner": pytest.approx((15, inner, inner)),
        "outer \x1b[31m": pytest.approx((3, outer, outer - inner)),
    }
    durations = [float(step["dur"]) / 1e6 for step in trace.step_spans()]
    assert [step["seconds"] for step in from_json["steps"]] == pytest.approx(durations)


def test_summary_sends_no_control_codes_to_the_terminal(journal):
    text = cli("summary", journal).stdout
    assert "outer \\x1b[31m" in text
    assert "\x1b" not in text


def span(name, ts, dur, **more):
    return {
        "ph": "X",
        "cat": "cpu_op",
        "name": name,
        "pid": 1,
        "tid": "main",
        "ts": ts,
        "dur": dur,
    } | more


FOREIGN = [
    span("child \U0001f680", 1_700_000_000_000_010, 30),
    span("parent", 1_700_000_000_000_000, 100.5),
    span("cudaLaunchKernel", 1_700_000_000_000_050, 10, cat="cuda_runtime"),
    span("gemm", 1_700_000_000_000_050, 500, cat="kernel", tid=7, args={"grid": [1, [2], {}]}),
    span("ProfilerStep#4", 1_700_000_000_000_000, 2e3, cat="user_annotation"),
]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"traceEvents": FOREIGN}),
        json.dumps(FOREIGN),
        "\ufeff"
        + json.dumps({"traceEvents": FOREIGN}, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        json.dumps(FOREIGN).replace("[2]", "inf, -nan, NaN, -Infinity, null"),
    ],
    ids=["object", "array", "windows", "non-finite"],
)
def test_summary_reads_other_tools_json(text):
    Path("t.json").write_bytes(text.encode())
    (summary,) = cli_json("summary", "t.json")
    own_times = [(each["name"], each["self_seconds"]) for each in summary["operators"]]
    assert own_times == [
        ("parent", 60.5e-6),
        ("child \U0001f680", 30e-6),
        ("cudaLaunchKernel", 1e-5),
    ]
    assert summary["steps"] == [{"step": 4, "whole": True, "seconds": 0.002, "host_seconds": 0.002}]


def test_summary_orders_operators_of_equal_time_by_name():
    names = ["ac", "a", "ab"]
    events = [span(name, 10 * at, 5) for at, name in enumerate(names)]
    Path("t.json").write_text(json.dumps(events))
    (summary,) = cli_json("summary", "t.json")
    assert [each["name"] for each in summary["operators"]] == sorted(names)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"name,time\n", "neither a journal nor a JSON trace: byte 0"),
        (b'{"schemaVersion": 1, "trace', "byte 27: the text ends too early"),
        (b'[{"args": {"bandwidth": info}}]', "byte 24: expected a value"),
        (b'{"events": []}', "no traceEvents"),
        ('{"traceEvents": []}'.encode("utf-16"), "UTF-16"),
        (gzip.compress(b"[]", mtime=0)[:-8] + bytes(8), "gzip data is damaged"),
        (b"[" * 100_000, "expected an object"),
        (b'{"a":' * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause_and_nothing_is_overwritten(contents, cause):
    if contents is not None:
        Path("bad").write_bytes(contents)
    Path("older.json").write_text("older")
    assert cause in cli("summary", "bad", status=1).stderr
    assert cause in cli("convert", "bad", "-o", "older.json", status=1).stderr
    assert Path("older.json").read_text() == "older"
