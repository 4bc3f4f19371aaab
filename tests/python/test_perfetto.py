"""A .pftrace file holds, in Perfetto's own engine, what the JSON does."""

import json
from decimal import Decimal
from pathlib import Path

from jobs import SIDETRACE, cli, result_of
from made_traces import arrow, launched, shared_trace, span, write
from perfetto_engine import query
from test_xspace import peak_memory
from traces import load

ORIGIN = "(select min(ts) from slice)"
TID = "iif(tid = 0, pid, tid) as row_id"  # as the engine reads a tid of 0 in JSON
SLICES = f"""select pid, {TID}, ts - {ORIGIN} as start, depth, dur, slice.name as title, category
    from slice join thread_track on track_id = thread_track.id join thread using (utid)
    join process using (upid) order by 1, 2, 3, 4, 6"""
FLOWS = f"""select a.name as source, a.ts - {ORIGIN} as start, b.name as target, b.ts - a.ts as lag
    from flow join slice a on a.id = slice_out join slice b on b.id = slice_in
    order by 2, 4, 1, 3"""
COUNTERS = f"""select pid, track.name as title, ts - {ORIGIN} as start, value from counter
    join process_counter_track track on track_id = track.id join process using (upid)
    order by 1, 2, 3"""
TITLES = f"""select pid, {TID}, process.name as process_title, thread.name as thread_title
    from thread join process using (upid)
    where pid != 0 and utid in (select utid from thread_track) order by 1, 2"""
ERRORS = "select name, value from stats where value > 0 and severity != 'info'"


def check_same(json_path, pftrace, *more, slack_ns=0):
    """Returns the slices, flows and counters, and the answers to any more statements.

    The engine reads JSON's times as doubles, so those with fractions need some slack.
    """
    expected = query(json_path, SLICES, FLOWS, COUNTERS, TITLES, ERRORS)
    answers = query(pftrace, SLICES, FLOWS, COUNTERS, TITLES, ERRORS, *more)
    assert answers[4] == expected[4] == []
    assert answers[3] == expected[3]
    for table, times in enumerate([(2, 4), (1, 3), (2,)]):
        for ours, theirs in zip(answers[table], expected[table], strict=True):
            for column, (our, their) in enumerate(zip(ours, theirs, strict=True)):
                assert abs(our - their) <= slack_ns if column in times else our == their, ours
    return answers[:3] + answers[5:]


def varied_job(output):
    import multiprocessing

    import fake_cuda
    import sidetrace

    def work_in_child():
        with sidetrace.span("in child"):
            pass

    cuda = fake_cuda.Cuda()
    with sidetrace.record(output=output) as capture:
        for step in range(3):
            with sidetrace.span("outer", count=-step, share=0.5, flag=True, text="\u00e9"):
                cuda.launch("gemm")
                cuda.launch("other device", device=1)
                sidetrace.instant("mark")
                sidetrace.counter("loss", 1.5 - step)
            sidetrace.step()
        child = multiprocessing.get_context("fork").Process(target=work_in_child)
        child.start()
        child.join()
        return cuda.finish(capture).outcome


def test_a_capture_has_the_slices_flows_counters_and_arguments_of_its_json(cuda):
    assert result_of(varied_job, "t.sidetrace") == "complete"
    for output in ("t.json", "t.pftrace"):
        cli("convert", "t.sidetrace", "-o", output)
    arguments = """select key, display_value from args join slice using (arg_set_id)
        where slice.name = 'outer'"""
    slices, flows, counters, arguments, [(report,)] = check_same(
        "t.json",
        "t.pftrace",
        arguments,
        "select str_value from metadata where name = 'cr-sidetrace'",
        slack_ns=2,
    )
    trace = load("t.json")
    assert len(slices) == len(trace.of_phase("X") + trace.of_phase("i") + trace.samples)
    assert {"in child", "gemm", "other device", "mark"} <= {row[5] for row in slices}
    assert len({row[0] for row in slices}) == 4
    assert len(flows) == len(trace.of_phase("s")) > 0
    assert [row[3] for row in counters] == [1.5, 0.5, -0.5]
    expected = {"count": "-2", "share": "0.5", "flag": "true", "text": "\u00e9"}
    assert {(f"debug.{key}", value) for key, value in expected.items()} <= set(arguments)
    output = {"output": str(Path("t.pftrace").absolute())}
    assert json.loads(report, parse_float=Decimal) == trace.report | output


def test_equal_times_and_zero_durations_nest_as_in_json():
    events = [
        span("parent", 10, 20),
        span("twin", 10, 20),
        span("first child", 10, 5),
        span("empty at the start", 10, 0),
        span("last child", 15, 15),
        span("next", 30, 10),
        span("empty at the end", 40, 0),
        span("empty beside it", 40, 0),
        *launched("empty kernel", 1, 32, 50, 0),
        *launched("kernel", 2, 38, 60, 5, launch_dur=0),
        *arrow(3, span("", 22, 0), span("", 31, 0), "from the middle"),
    ]
    cli("convert", write("t.json", events), "-o", "t.pftrace")
    slices, flows, _ = check_same("t.json", "t.pftrace")
    assert (len(slices), len(flows)) == (12, 3)


def test_spans_that_cross_keep_their_own_ends():
    events = [span(f"span {n}", 10 * n, 35 + n % 2) for n in range(200)]
    events += [span("\x00odd\udcff", 5000, 1), *arrow(1, events[1], events[6])]
    cli("convert", write("t.json", events[::-1]), "-o", "t.pftrace")
    slices, flows, [(tracks,)], errors = query(
        "t.pftrace",
        "select name, ts, dur from slice where ts < 5000000 order by ts",
        FLOWS,
        "select count(distinct track_id) as tracks from slice",
        ERRORS,
    )
    assert slices == [(e["name"], 1000 * e["ts"], 1000 * e["dur"]) for e in events[:200]]
    assert (flows, tracks, errors) == ([("span 1", 10_000, "span 6", 50_000)], 4, [])


def test_a_real_gpu_trace_is_the_same():
    source = shared_trace("mi250.json.gz")
    for output in ("t.json", "t.pftrace"):
        cli("convert", source, "--to", "1000s", "-o", output)
    slices, flows, _ = check_same("t.json", "t.pftrace", slack_ns=2)
    assert (len(slices), len(flows)) == (115, 20)


def many_spans(output, count):
    import sidetrace

    with sidetrace.record(output=output, buffer_size="64MiB") as capture:
        for _ in range(count // 2):
            with sidetrace.span("outer"), sidetrace.span("inner"):
                pass
    return capture.wait().events


def test_a_capture_writes_the_format_itself_and_sorts_on_disk():
    events = result_of(many_spans, "t.pftrace", 100_000)
    assert Path("t.pftrace").stat().st_size < 20 * events
    depths = "select name, depth, count(*) as spans from slice group by 1, 2"
    counts, errors = query("t.pftrace", depths, ERRORS)
    assert {("inner", 1, 50_000), ("outer", 0, 50_000)} <= set(counts)
    assert errors == []
    assert [path.name for path in Path().glob("t.*")] == ["t.pftrace"]


def test_memory_does_not_grow_with_the_trace():
    entry = '{"ph":"X","cat":"cpu_op","name":"name %d","pid":9,"tid":9,"ts":%d,"dur":1}'
    Path("t.json").write_text(f"[{','.join(entry % (n, 2 * n) for n in range(600_000))}]")
    assert result_of(peak_memory, [SIDETRACE, "convert", "t.json", "-o", "t.pftrace"]) < 24 * 2**20
