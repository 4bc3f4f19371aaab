"""Who holds memory in a capture, and what grows."""

import pickle
from itertools import accumulate
from pathlib import Path

import pytest

import memory_jobs
from gpu_job import kinds
from jobs import cli, cli_json, result_of, run, script
from made_traces import HOST, span, write
from memory_jobs import line_of
from traces import Trace

pytestmark = pytest.mark.usefixtures("_addon")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("memory")


def run_in(home, function):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        patch.setenv("SIDETRACE_DIR", str(home / "sockets"))
        return result_of(function)


@pytest.fixture(scope="module")
def sizes(home):
    """Of the transformer's parameters and its optimizer's state."""
    return run_in(home, memory_jobs.transformer)


@pytest.fixture(scope="module")
def habits(home):
    assert run_in(home, memory_jobs.habits) == "complete"
    return home


def summary_of(path, *flags):
    return cli_json("summary", path, "--by", "memory", *flags)[0]


def their_peak(path):
    changes = [event for event in Trace(path).of_phase("i") if event["name"] == "[memory]"]
    return max(accumulate(e["args"]["Bytes"] for e in sorted(changes, key=lambda e: e["ts"])))


@pytest.mark.parametrize("name", ["whole.json", "late.json"])
def test_kinds_have_their_known_sizes(home, sizes, name):
    summary = summary_of(home / name)
    (cpu,) = summary["memory"]
    most = {kind: figures["most_bytes"] for kind, figures in cpu["kinds"].items()}
    parameters, state = sizes
    assert (most["gradients"], most["optimizer_state"]) == (parameters, state)
    assert cpu["kinds"]["parameters"]["bytes_at_peak"] == parameters
    assert cpu["earlier_bytes"] == (name == "late.json") * (parameters + state)
    assert sum(row["bytes_at_peak"] for row in summary["rows"]) == cpu["peak_bytes"]
    assert most["activations"] > cpu["peak_bytes"] / 2
    assert "memory_growth" not in kinds(summary)


def test_the_peak_is_that_of_torch_profilers_events(home, sizes):
    peaks = [
        summary_of(home / name)["memory"][0]["peak_bytes"] for name in ("whole.json", "theirs.json")
    ]
    assert peaks == pytest.approx([their_peak(home / "theirs.json")] * 2, rel=0.001)


def test_allocations_have_line_module_operator_and_phase(home, sizes):
    rows = summary_of(home / "whole.json")["rows"]
    found = {
        (row["place"]["line"], row["kind"], row["phase"], row["module"], row["operator"])
        for row in rows
    }
    forward, update = (line_of(memory_jobs.transformer, mark) for mark in ("forward", "update"))
    assert (forward, "activations", "forward", "MultiheadAttention", "aten::linear") in found
    assert (forward, "activations", "forward", "LayerNorm", "aten::layer_norm") in found
    assert (update, "optimizer_state", "optimizer", None, "aten::zeros_like") in found
    made = [e["args"] for e in Trace(home / "whole.json").of_phase("i") if "Phase" in e["args"]]
    assert all("transformer.py:" in args["Place"] for args in made)
    backward = {args["Place"] for args in made if args["Phase"] == "backward"}
    assert [place.rsplit(":")[-1] for place in backward] == [
        f"{line_of(memory_jobs.transformer, 'backward')})"
    ]


def test_the_text_gives_the_peak_and_its_holders(home, sizes):
    assert "--by memory says who holds it" in cli("summary", home / "whole.json").stdout
    text = cli("summary", home / "whole.json", "--by", "memory").stdout
    assert "at its peak, in step" in text
    assert f"activations      transformer.py:{line_of(memory_jobs.transformer, 'forward')}" in text
    write("t.json", [span("aten::mm", 0, 1)])
    assert "Capture with --memory" in cli("summary", "t.json", "--by", "memory").stdout


@pytest.mark.parametrize("extension", ["json.gz", "pftrace"])
def test_other_formats_give_the_same(home, sizes, extension):
    cli("convert", home / "late.json", "-o", f"t.{extension}")
    assert summary_of(f"t.{extension}")["memory"] == summary_of(home / "late.json")["memory"]


@pytest.mark.parametrize(
    ("habit", "growth"),
    [
        ("append", 4e5),
        ("concatenate", 4e5),
        ("graph", 4.6e5),
        ("now_and_then", 4e5),
        ("resized", 4e5),
        ("uneven", 4e5),
        ("gradients", 4e5),
    ],
)
def test_growth_has_its_line(habits, habit, growth):
    summary = summary_of(habits / f"{habit}.json")
    first, line = summary["findings"][0], line_of(memory_jobs.habits, habit)
    assert (first["kind"], first["place"]["line"]) == ("memory_growth", line)
    assert "is reached within" in first["text"]
    assert (".detach()" in first["text"]) == (habit == "graph")
    rows = [row for row in summary["rows"] if row["growth_bytes_per_step"]]
    assert {(row["place"]["line"], row["kind"]) for row in rows} == {(line, "kept")}
    assert sum(row["growth_bytes_per_step"] for row in rows) == pytest.approx(growth, rel=0.15)


@pytest.mark.parametrize("habit", ["full_queue", "warming", "random_sizes", "losses"])
def test_a_steady_job_raises_nothing(habits, habit):
    assert "memory_growth" not in kinds(summary_of(habits / f"{habit}.json"))


def test_the_usual_three_steps_show_a_leak(habits):
    first = summary_of(habits / "three_steps.json")["findings"][0]
    assert first["place"]["line"] == line_of(memory_jobs.habits, "append")


def test_growth_that_is_spread_over_many_lines():
    events = [span(f"ProfilerStep#{step}", 100 * step, 100, "user_annotation") for step in range(6)]
    events += [
        change(5 * at + 1, at + 1, 4000, 4000 * (at + 1), Place=f"f (a.py:{at % 20 + 1})")
        for at in range(120)
    ]
    (finding,) = summary_of(write("t.json", events))["findings"]
    assert "All lines together grow by 80 kB" in finding["text"]


def test_growth_of_the_resident_size_alone():
    run(script(memory_jobs.keeps_objects))
    (finding,) = (f for f in summary_of("t.json")["findings"] if f["kind"] == "memory_growth")
    assert finding["place"] is None
    assert 5 < float(finding["text"].split("grows by ")[1].split(" MB")[0]) < 7


def test_tensors_from_before_the_capture_that_grow_in_it():
    job = memory_jobs.grows_older_tensors
    run(script(job))
    assert {row["place"]["line"]: row["bytes_at_peak"] for row in summary_of("t.json")["rows"]} == {
        line_of(job, "resize_"): 8000,
        line_of(job, "out"): 4000,
        line_of(job, "storage"): 12_000,
    }


def change(time, address, size, total, name="[memory]", **more):
    args = {"Addr": address, "Bytes": size, "Total Allocated": total, "Device Type": 1}
    place = {"pid": HOST, "tid": HOST, "ts": time}
    return {"ph": "i", "name": name, "cat": "cpu_instant_event", **place, "args": args | more}


def test_a_gpus_older_blocks_and_the_steps_that_are_left():
    events = [span(f"ProfilerStep#{step}", 100 * step, 100, "user_annotation") for step in range(6)]
    events.append(change(1, 99, -(10**8), 10**9))
    events += [
        change(100 * step + 50, step + 1, 10**6, 10**9 + (step + 1) * 10**6, Place="f (a.py:3)")
        for step in range(6)
    ]
    devices = [{"id": 0, "name": "GPU", "totalGlobalMem": 2 * 10**9}]
    summary = summary_of(write("t.json", events, deviceProperties=devices))
    (gpu,) = summary["memory"]
    assert (gpu["device"], gpu["peak_bytes"], gpu["earlier_bytes"]) == ("cuda:0", 11e8, 11e8)
    assert "limit of 2 GB is reached within 901 steps" in summary["findings"][0]["text"]


def test_whole_numbers_may_have_a_point():
    write("t.json", [change(1, 1.0, 8.0, 8.0)])
    assert summary_of("t.json")["memory"][0]["peak_bytes"] == 8


def test_groups_that_a_snapshot_left_out_stay_in_its_total():
    account = {"devices": [{"Total Allocated": 100}], "holders": [{"Bytes": 70}]}
    summary = summary_of(write("t.json", [span("aten::mm", 0, 1)], memory_holders=account))
    (cpu,) = summary["memory"]
    assert (cpu["peak_bytes"], cpu["kinds"]["unlisted"]["bytes_at_peak"]) == (100, 30)
    cli("convert", "t.json", "-o", "t.pickle")
    segments = pickle.loads(Path("t.pickle").read_bytes())["segments"]
    assert sorted(each["total_size"] for each in segments) == [30, 70]


def test_mine_looks_inside_a_library():
    places = {"Place": "main (a.py:3)", "Library place": "f (/site-packages/lib/b.py:7)"}
    write("t.json", [change(1, 1, 8, 8, **places)])
    rows = [summary_of("t.json", *mine)["rows"] for mine in ([], ["--mine", "lib/"])]
    assert [row["place"]["line"] for (row,) in rows] == [3, 7]


@pytest.mark.parametrize(
    "holders",
    [7, [], {"holders": 3}, {"holders": [[], {"Bytes": "x"}]}, {"failed": {"Bytes": 2**63}}],
)
def test_odd_figures_give_no_error(holders):
    events = [change(at, at % 3, size, -size) for at, size in enumerate([2**63 - 1, -(2**63)] * 4)]
    for members in ({}, {"memory_holders": holders}):
        write("t.json", [span("aten::mm", 0, 1), *events], **members)
        assert isinstance(summary_of("t.json")["rows"], list)
        cli("summary", "t.json", "--by", "memory")


def with_memory_viz(path):
    import pickle
    from pathlib import Path

    from torch.cuda import _memory_viz as viz

    snapshot = pickle.loads(Path(path).read_bytes())
    as_text = {"format_flamegraph": lambda lines: lines}  # the usual one downloads a script
    pages = viz.trace_plot(snapshot), viz.segment_plot(snapshot)
    return viz.trace(snapshot), viz.segsum(snapshot), viz.memory(snapshot, **as_text), len(pages)


def test_pytorchs_memory_viz_reads_the_pickle(habits):
    cli("convert", habits / "append.json", "-o", "t.pickle")
    trace, segments, stacks, _ = result_of(with_memory_viz, "t.pickle")
    line = line_of(memory_jobs.habits, "append")
    leaked = [row for row in stacks.splitlines() if f"habits.py:{line}:append" in row]
    assert [int(row.split()[-1]) for row in leaked] == [400_000] * 12
    assert trace.count(":390.6KiB]") == 12
    assert "total_allocated: 5.1MiB" in segments
    snapshot = pickle.loads(Path("t.pickle").read_bytes())
    signs = {"alloc": 1, "free_completed": -1, "free_requested": 0}
    (entries,) = snapshot["device_traces"]
    assert max(accumulate(signs[e["action"]] * e["size"] for e in entries)) == their_peak(
        habits / "append.json"
    )
    write("none.json", [span("aten::mm", 0, 1)])
    assert "no allocations" in cli("convert", "none.json", "-o", "n.pickle", status=1).stderr


def test_the_summary_of_ranks_shows_the_fullest():
    for rank, size in enumerate([5, 9, 7]):
        events = [span("aten::mm", 0, 1), change(1, 1, size, size)]
        write(f"ranks/{rank}.json", events, distributedInfo={"rank": rank})
    assert "rank 1 has most" in cli("summary", "ranks", "--by", "memory").stdout
    assert "7 B at its peak" in cli("summary", "ranks", "--by", "memory", "--rank", 2).stdout
