"""Samples in other tools, and through conversions."""

import os

import pytest

import sidetrace
from jobs import cli, wait_until
from sampled import ROW_OFFSET, stretches
from sampling import known, nap, recursion, trace_of
from traces import SAMPLE, Trace, load, start


@pytest.fixture
def journal():
    """One with samples and a step, which is also in t.json."""

    def work():
        for _ in range(3):
            with sidetrace.span("work"):
                recursion(nap, 3)
            sidetrace.step()

    def has_samples():
        trace_of(work, "t.sidetrace")
        cli("convert", "t.sidetrace", "-o", "t.json")
        return any(each.state == "sleeping" for each in stretches(load("t.json").samples))

    wait_until(has_samples)
    return "t.sidetrace"


@known
@pytest.mark.peers
@pytest.mark.parametrize("output", ["p.json", "p.pftrace"])
def test_perfetto_shows_samples_as_flame_charts_on_rows_of_their_own(journal, output):
    import perfetto_engine

    cli("convert", journal, "-o", output)
    slices, errors = perfetto_engine.query(
        output,
        f"""select slice.name, depth, coalesce(thread.name, track.name) as row from slice
            join track on track.id = track_id left join thread_track on thread_track.id = track_id
            left join thread using (utid) where category = '{SAMPLE}'""",
        "select name from stats where severity in ('error', 'data_loss') and value > 0",
    )
    trace = load("t.json")
    assert (len(slices), errors) == (len(trace.samples), [])
    for each in stretches(trace.samples):
        assert (each.span["name"], len(each.frames), trace.row_title(each.span)) in slices


@known
@pytest.mark.peers
def test_holistic_trace_analysis_loads_a_trace_with_samples(journal):
    from hta.trace_analysis import TraceAnalysis

    cli("convert", journal, "-o", "hta/t.json")
    loaded = TraceAnalysis(trace_dir="hta", include_last_profiler_step=True).t
    frame, symbols = loaded.get_trace(0), loaded.symbol_table.get_sym_id_map()
    assert (frame["name"] == symbols["work"]).sum() == 3


@known
def test_a_cut_through_a_stack_keeps_its_order(journal):
    nap = next(each for each in stretches(load("t.json").samples) if each.state == "sleeping")
    first = min(start(each) for each in load("t.json").everything if each["ph"] == "X")
    middle = start(nap.span) + nap.span["dur"] / 2 - first
    cli(
        "convert",
        "t.json",
        "--from",
        f"{middle:.0f}us",
        "--to",
        f"{middle + 20:.0f}us",
        "-o",
        "c.json",
    )
    assert nap[:4] in [each[:4] for each in stretches(Trace("c.json").samples)]


@known
def test_a_conversion_keeps_the_rows(journal):
    cli("convert", "t.json", "-o", "again.json")
    first, second = load("t.json"), load("again.json")
    assert [each[:4] for each in stretches(second.samples)] == [
        each[:4] for each in stretches(first.samples)
    ]
    assert os.getpid() + ROW_OFFSET in {span["tid"] for span in second.samples}
