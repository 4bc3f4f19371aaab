"""Real GPU traces that Kineto wrote, played through the fakes."""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from jobs import ROOT, result_of
from test_rocm import LOADED, fakes  # noqa: F401
from traces import Trace, load

WORK = ("kernel", "gpu_memcpy", "gpu_memset", "cuda_sync")
OF_CUDA = {"context", "grid", "block", "registers per thread", "shared memory", "blocks per SM"}
OF_CUDA |= {"warps per SM", "est. achieved occupancy %", "memory bandwidth (GB/s)"}
OF_CUDA |= {"cuda_sync_kind", "wait_on_stream", "wait_on_cuda_event_id"}
OF_ALL = {"device", "stream", "bytes", "Collective name", "In msg nelems", "Out msg nelems"}
OF_ALL |= {"Group size", "dtype", "In split size", "Out split size", "Process Group Name"}
OF_ALL |= {"Process Group Description", "Process Group Ranks"}


def job(path):
    import kineto_replay

    return kineto_replay.replay(path, "ours/t.json")


def replay(name, env):
    """Returns both traces, and the correlation that each of the original's has in ours."""
    path = ROOT.parent / f"shared/traces/{name}.json.gz"
    if not path.exists():
        pytest.skip(f"this needs a trace from a real GPU, ../shared/traces/{name}.json.gz")
    env = env | {"SIDETRACE_CLOCK": "monotonic", "SIDETRACE_GPU_WAIT": "1m"}
    report, correlations = result_of(job, str(path), env=env)
    assert report["outcome"] == "complete"
    return (
        load("ours/t.json"),
        Trace(path),
        {int(old): new for old, new in correlations.items()},
        path,
    )


def work_in(trace, categories, correlation_of):
    found = (span for span in trace.slices() if span["cat"] in categories)
    found = (span for span in found if not span["name"].startswith("__amd_rocclr_fill"))
    return sorted(
        found, key=lambda s: (correlation_of(s["args"]["correlation"]), s["args"]["stream"])
    )


def compare(ours, theirs, correlations, categories, keys):
    """Returns how much of the work has a call, an operator and a collective, and how much none."""
    our_calls, their_calls = (
        {call["args"]["correlation"]: call["name"] for call in trace.spans(category="cuda_runtime")}
        for trace in (ours, theirs)
    )
    operators = {op["args"]["External id"]: op["args"] for op in ours.spans(category="cpu_op")}
    their_operators = {op["args"]["External id"] for op in theirs.spans(category="cpu_op")}
    flow_ends = {(flow["pid"], flow["tid"], flow["ts"]) for flow in ours.of_phase("f")}
    counts = dict.fromkeys(("calls", "operators", "collectives", "unlinked"), 0)
    pairs = zip(
        work_in(ours, categories, int), work_in(theirs, categories, correlations.get), strict=True
    )
    for our, their in pairs:
        args, expected = our["args"], dict(their["args"])
        assert (our["name"], our["dur"]) == (their["name"], their["dur"])
        assert args["correlation"] == correlations[expected["correlation"]]
        call = their_calls.get(expected["correlation"])
        assert our_calls.get(args["correlation"]) == call
        if our["cat"] != "cuda_sync":
            assert ((our["pid"], our["tid"], our["ts"]) in flow_ends) == (call is not None), their
        if expected.get("External id") in their_operators:
            assert operators[args["External id"]]["original id"] == expected["External id"], their
            counts["operators"] += 1
        if (recording := expected.get("wait_on_cuda_event_record_corr_id", -1)) != -1:
            assert args["wait_on_cuda_event_record_corr_id"] == correlations[recording]
        if expected.get("shared memory", 0) > 48 * 1024:
            del expected["est. achieved occupancy %"]  # Kineto gives these 0
        if their["dur"] % 1 == 0:  # in an older trace, that was rounded afterwards
            expected.pop("memory bandwidth (GB/s)", None)
        for key in expected.keys() & keys:
            value = expected[key]
            if isinstance(value, Decimal):
                value = pytest.approx(value, rel=Decimal("1e-4"))
            assert args[key] == value, (key, their)
        counts["calls" if call else "unlinked"] += 1
        counts["collectives"] += "Collective name" in expected
    return counts


@pytest.mark.usefixtures("cuda")
def test_graphs_and_work_from_before_the_window(faults):
    ours, theirs, correlations, _ = replay("graphs-and-earlier-work", faults)
    counts = compare(ours, theirs, correlations, WORK, OF_ALL | OF_CUDA)
    assert (counts["calls"], counts["unlinked"], ours.counts("kernel").total()) == (6875, 872, 6080)
    assert "872 kernels or copies" in ours.report["sources"]["cuda"]["message"]


@pytest.mark.usefixtures("cuda")
def test_streams_that_wait_for_each_others_events(faults):
    ours, theirs, correlations, _ = replay("event-sync", faults)
    counts = compare(ours, theirs, correlations, WORK, OF_ALL | OF_CUDA)
    assert counts == {"calls": 11, "operators": 9, "collectives": 0, "unlinked": 0}


@pytest.mark.parametrize("api", LOADED)
def test_training_on_amd(fakes, faults, api):  # noqa: F811
    env = {"FAKE_ROCM": str(fakes), "FAKE_ROCM_API": LOADED[api]}
    env |= {"PYTHONPATH": str(Path(__file__).parent)}
    ours, theirs, correlations, _ = replay("tracelens/mi300-resnet", env | faults)
    categories = WORK if api == "roctracer" else ["kernel"]
    counts = compare(ours, theirs, correlations, categories, OF_ALL)
    linked, unlinked = (2685, 968) if api == "roctracer" else (2238, 757)
    assert counts == {"calls": linked, "operators": linked, "collectives": 12, "unlinked": unlinked}


def analyses(directory):
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_dir=directory, include_last_profiler_step=True)
    kinds, kernels = analysis.get_gpu_kernel_breakdown(visualize=False, num_kernels=1000)
    idle = analysis.get_idle_time_breakdown(visualize=False)[0]
    return {
        "kinds": kinds.set_index("kernel_type")["sum"],
        "kernels": kernels.set_index("name")["sum (us)"],
        "time": analysis.get_temporal_breakdown(visualize=False).iloc[0],
        "idle": idle.set_index(["stream", "idle_category"])["idle_time"],
    }


@pytest.mark.peers
@pytest.mark.usefixtures("cuda")
def test_a_replayed_training_run_is_analysed_as_the_original_is(faults, monkeypatch):
    ours, theirs, correlations, original = replay("a100-nccl", faults)
    counts = compare(ours, theirs, correlations, WORK, OF_ALL | OF_CUDA)
    assert counts == {"calls": 3774, "operators": 3774, "collectives": 21, "unlinked": 0}

    Path("theirs").mkdir()
    shutil.copy(original, "theirs")
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    expected = analyses("theirs")
    for name, table in analyses("ours").items():
        assert len(table) > 2
        assert table.to_dict() == pytest.approx(expected[name].to_dict(), rel=1e-4, abs=1), name
