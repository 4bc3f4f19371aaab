"""sidetrace.load, through the libraries that take its tables."""

from pathlib import Path

import pytest

import sidetrace
from gpu_job import MS, repeated
from jobs import result_of
from made_traces import HOST, span, write
from test_costs import two_layers
from test_gpu_steps import reads_the_loss

pytestmark = pytest.mark.peers


def with_pandas(table):
    import pandas as pd

    frame = pd.DataFrame.from_arrow(table)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def with_polars(table):
    import polars as pl

    return pl.DataFrame(table).to_dicts()


def with_duckdb(table):
    import duckdb

    given = table  # noqa: F841
    result = duckdb.sql("select * from given")
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


def with_pyarrow(table):
    import pyarrow as pa

    read = pa.table(table)
    read.validate(full=True)
    return read.to_pylist()


@pytest.fixture(params=[with_pandas, with_polars, with_duckdb, with_pyarrow])
def rows_of(request):
    return request.param


def test_spans_have_their_parent_step_phase_and_module(rows_of):
    job = repeated(two_layers)
    for rank in range(2):
        job.write(f"job/{rank}.json", rank)
    spans = rows_of(sidetrace.load("job").spans)
    by_id = {row["id"]: row for row in spans}
    assert len(by_id) == len(spans) == 2 * len(job.events)
    *_, last = (row for row in spans if row["name"] == "gemm")
    facts = [last[key] for key in ("rank", "step", "phase", "module", "category", "duration_ns")]
    assert facts == [1, 4, "backward", "Linear_0", "kernel", 3e6]
    launch = by_id[last["parent"]]
    operator = by_id[launch["parent"]]
    assert (launch["name"], operator["name"], operator["rank"]) == (
        "cudaLaunchKernel",
        "aten::mm",
        1,
    )
    assert (operator["self_ns"], operator["device_ns"], operator["flops"]) == (2000, 3e6, 2e6)


def test_samples_counters_steps_and_findings(rows_of):
    job = repeated(reads_the_loss)
    job.events.append({"ph": "C", "name": "loss", "pid": HOST, "ts": 7, "args": {"a": 1, "b": 0.5}})
    trace = sidetrace.load(job.write())
    samples = rows_of(trace.samples)
    assert [(row["step"], row["line"]) for row in samples[:3]] == [(1, 7), (1, 8), (2, 7)]
    assert (samples[0]["stack"], samples[0]["state"]) == ("main (train.py:7)", "running")
    counters = [(r["name"], r["series"], r["time_ns"], r["value"]) for r in rows_of(trace.counters)]
    assert counters == [("loss", "a", 7000, 1), ("loss", "b", 7000, 0.5)]
    assert [(row["step"], row["whole"]) for row in rows_of(trace.steps)][-1] == (4, True)
    assert (trace.findings[0]["kind"], trace.findings[0]["place"]["line"]) == ("host_sync", 8)
    assert rows_of(trace.findings)[0]["line"] == 8
    assert rows_of(trace.summary("collective")) == []


VIEWS = "phase line function operator module idle gap collective critical-path"


@pytest.mark.parametrize("view", VIEWS.split())
def test_a_view_has_the_commands_rows(view, rows_of):
    def body(job):
        two_layers(job)
        reads_the_loss(job)
        job.collective("allreduce", [0, 1], job.now + MS)

    job = repeated(body)
    expected = job.summary("--by", view)["rows"]
    table = sidetrace.load("t.json").summary(by=view)
    source = {"trace": str(Path("t.json").absolute()), "rank": 0}
    assert table.rows() == [source | row for row in expected] != []
    for row in expected:
        if "place" in row:
            row |= row.pop("place") or dict.fromkeys(("file", "line", "function"))
    assert rows_of(table) == [pytest.approx(source | row) for row in expected]


def test_names_stay_text(rows_of):
    write("t.json", [span("<b>x\0", 0, 9), span("BAD", 10, 5)])
    Path("t.json").write_bytes(Path("t.json").read_bytes().replace(b"BAD", b"\xff"))
    with pytest.warns(UserWarning, match="invalid UTF-8"):
        trace = sidetrace.load("t.json")
    assert [row["name"] for row in rows_of(trace.spans)] == ["<b>x\0", "\\xff"]
    for shown in trace, trace.summary():
        assert "&lt;b&gt;x" in shown._repr_html_()


def test_spans_come_in_batches_and_a_later_file_is_read_only_when_it_is_reached():
    import pyarrow as pa

    for rank in range(2):
        write(
            f"job/{rank}.json",
            [span("a", at, 1) for at in range(70_000)],
            distributedInfo={"rank": rank},
        )
    reader = pa.RecordBatchReader.from_stream(sidetrace.load("job").spans)
    assert len(reader.read_next_batch()) < 70_000
    Path("job/1.json").unlink()
    with pytest.raises(OSError, match=r"cannot open .*job/1\.json"):
        reader.read_all()


def test_bad_input_is_named():
    write("job/good.json", [span("a", 0, 5)])
    Path("job/bad.json").write_text("{,")
    with pytest.warns(UserWarning, match=r"bad\.json"):
        trace = sidetrace.load(Path("job"))
    assert [Path(path).name for path in trace.paths] == ["good.json"]
    with pytest.raises(FileNotFoundError, match="nothing"):
        sidetrace.load("nothing")
    with pytest.raises(OSError, match=r"bad\.json"):
        sidetrace.load(["job/bad.json"])
    with pytest.raises(ValueError, match="is not phase, line"):
        trace.summary(by="spans")


def in_ipython():
    from IPython.core.formatters import DisplayFormatter

    import sidetrace

    def html(value):
        return DisplayFormatter().format(value)[0]["text/html"]

    with sidetrace.record(output="t.json") as capture, sidetrace.span("my <work>"):
        during = html(capture)
    capture.wait()
    return during, html(capture), html(sidetrace.load("t.json"))


def test_a_capture_and_a_trace_show_their_summary_in_jupyter():
    during, after, trace = result_of(in_ipython)
    assert "in the stage collect" in during
    assert "my &lt;work&gt;" in after
    assert "my &lt;work&gt;" in trace
