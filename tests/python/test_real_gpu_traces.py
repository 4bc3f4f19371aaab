"""Traces from real GPUs, beside TraceLens's and HolisticTraceAnalysis's results for them."""

import csv
import gzip
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from jobs import ROOT, cli, cli_json
from made_traces import shared_trace

# What an engineer would change first, in each.
FIRST_FINDINGS = {
    "a100-nccl.json.gz": ("launch_bound", "1258 kernels and copies a step"),
    "alexnet-sync.json.gz": ("gpu_idle", "cudaFree under aten::conv2d"),
    "event-sync.json.gz": ("gpu_idle", "outside any operator"),
    "graphs-and-earlier-work.json.gz": ("host_sync", "(Device -> Pageable) under aten::to"),
    "mi250.json.gz": ("gpu_idle", "first launch"),
    "schema-2022.json.gz": ("gpu_idle", "first launch"),
    "two-ranks": ("exposed_communication", "all_to_all"),
    "tracelens/b200-vllm.json.gz": ("launch_bound", "CUDA graphs"),
    "tracelens/h100-qwen.json.gz": ("elementwise_kernels", "torch.compile"),
    "tracelens/mi300-jax.xplane.pb": ("host_sync", "XLA's result"),
    "tracelens/mi300-resnet.json.gz": ("exposed_communication", "allreduce of 17.6 MB"),
    "tracelens/sglang-decode.json.gz": ("host_sync", "hipMemcpyWithStream"),
}


OWN = ROOT / "tests/gpu/traces"


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("gpt2.json.gz", "under aten::item at train.py:11 in grad_norms"),
        ("gpt2.json.gz", "train.py:16 in <module> (waiting for the backward pass)"),
        ("slow-rank", "is spent sleeping at two_ranks.py:15 in augment"),
        ("stuck-rank", "Rank 1 is at two_ranks.py:19 in save, sleeping. Rank 0 is after nccl:"),
        ("jax.json.gz", "HLO OPERATION"),
    ],
)
def test_what_is_said_of_sidetraces_own_captures_of_an_h100(name, told):
    assert told in " ".join(cli("summary", OWN / name).stdout.split())


@pytest.mark.parametrize("name", FIRST_FINDINGS)
def test_the_first_finding_and_the_sums(name):
    summaries = cli_json("summary", shared_trace(name), "--by", "idle")
    (first,) = (f for summary in summaries for f in summary["findings"] if f["order"] == 1)
    assert first["kind"] == FIRST_FINDINGS[name][0]
    assert FIRST_FINDINGS[name][1] in first["text"]
    for summary in summaries:
        idle = sum(row["seconds"] for row in summary["rows"])
        assert idle == pytest.approx(summary["gpu"]["idle_seconds"])
    for summary in cli_json("summary", shared_trace(name), "--by", "critical-path"):
        path = sum(row["seconds"] for row in summary["rows"])
        assert path == pytest.approx(summary["measured_seconds"])


def test_arguments_whose_numbers_were_quoted_give_the_same_answer():
    trace = json.loads(gzip.decompress((OWN / "gpt2.json.gz").read_bytes()))
    Path("t.json").write_text(json.dumps(trace))
    expected = cli_json("summary", "t.json")
    for args in (event.get("args", {}) for event in trace["traceEvents"]):
        args.update({key: str(value) for key, value in args.items() if type(value) is int})
    Path("t.json").write_text(json.dumps(trace))
    assert cli_json("summary", "t.json") == expected


def test_steps_are_the_gpus_where_the_host_runs_ahead():
    (summary,) = cli_json("summary", shared_trace("host-runs-ahead.json.gz"))
    assert [round(1e3 * step["host_seconds"]) for step in summary["steps"]] == [35, 72, 96, 96, 96]
    assert [round(1e3 * step["seconds"]) for step in summary["steps"]] == [101, 96, 96, 96, 95]
    assert summary["findings"] == []


def rows_of(name, *flags):
    path = shared_trace(f"tracelens/{name}.json.gz")
    return cli_json("summary", path, "--by", "operator", *flags)[0]["rows"]


def expected(name, table):
    with shared_trace(f"tracelens/{name}.expected/{table}.csv").open() as file:
        return list(csv.DictReader(file))


def fills_without_a_flow(name):
    """Microseconds by operator. TraceLens follows flow events, which ROCm's fills lack."""
    events = json.loads(gzip.decompress(shared_trace(f"tracelens/{name}.json.gz").read_bytes()))
    events = events["traceEvents"]
    flows = {event["id"] for event in events if event["ph"] == "s" and event["cat"] == "ac2g"}
    operators = {e["args"]["External id"]: e for e in events if e.get("cat") == "cpu_op"}
    found = Counter()
    for event in events:
        if event.get("cat") == "gpu_memset" and event["args"]["correlation"] not in flows:
            operator = operators.get(event["args"].get("External id"))
            found[operator and operator["name"]] += event["dur"]
    return found


@pytest.mark.parametrize("name", ["h100-qwen", "mi300-resnet"])
def test_gpu_time_by_operator_equals_tracelenss(name):
    theirs = fills_without_a_flow(name)
    for row in expected(name, "ops_summary"):
        theirs[row["name"]] += float(row["total_direct_kernel_time_sum"])
    ours = {row["name"]: 1e6 * row["device_seconds"] for row in rows_of(name)}
    del theirs[None]
    assert {key for key in ours if key.startswith("aten::") and ours[key]} == set(theirs)
    assert {key: ours[key] for key in theirs} == pytest.approx(dict(theirs), rel=0.01)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("h100-qwen", "GEMM"),
        ("h100-qwen", "SDPA_fwd"),
        ("mi300-resnet", "CONV_fwd"),
        ("mi300-resnet", "CONV_bwd"),
    ],
)
def test_flops_and_bytes_equal_tracelenss(name, table):
    rows = {(row["name"], row["shapes"]): row for row in rows_of(name, "--by-shape")}
    for theirs in expected(name, table):
        ours = rows[theirs["name"], theirs["Input Dims_first"]]
        # It counts both gradients of a convolution, also where only one is worked out.
        part = 0.5 if "[False, True, False]" in theirs["Concrete Inputs_first"] else 1
        each = [ours["flops"] / ours["calls"] / 1e9, ours["bytes"] / ours["calls"] / 2**20]
        figures = [part * float(theirs[key]) for key in ("GFLOPS_first", "Data Moved (MB)_first")]
        assert each == pytest.approx(figures, rel=0.01)
        if name == "h100-qwen":
            rate = float(theirs["TFLOPS/s_mean"]) * 1e12
            assert ours["flops_per_second"] == pytest.approx(rate, rel=0.01)


def both(name, monkeypatch):
    from hta.trace_analysis import TraceAnalysis

    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    Path("job").mkdir()
    shutil.copy(shared_trace(name), "job")
    return TraceAnalysis(trace_dir="job", include_last_profiler_step=True)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["a100-nccl.json.gz", "host-runs-ahead.json.gz"])
def test_launch_delays_equal_holistic_trace_analysiss(name, monkeypatch):
    theirs = both(name, monkeypatch).get_cuda_kernel_launch_stats(visualize=False)[0]
    delays = [kernel["launch_delay_seconds"] for kernel in cli_json("summary", "job")[0]["kernels"]]
    assert 1e6 * sum(delays) == pytest.approx(theirs["launch_delay"].sum(), rel=0.01)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["host-runs-ahead.json.gz", "mi250.json.gz"])
def test_on_one_stream_idle_causes_equal_holistic_trace_analysiss(name, monkeypatch):
    peer = both(name, monkeypatch)
    theirs = Counter()
    for row in peer.get_idle_time_breakdown(visualize=False)[0].itertuples():
        theirs[row.idle_category] += row.idle_time
    (summary,) = cli_json("summary", "job", "--by", "idle")
    ours = Counter({row["name"]: 1e6 * row["seconds"] for row in summary["rows"]})
    first_to_last = peer.get_temporal_breakdown(visualize=False)["kernel_time(us)"][0]
    edges = 1e6 * summary["gpu"]["total_seconds"] - first_to_last
    between, queued = ours.pop("between_kernels", 0), ours.pop("queued", 0)
    assert [ours.total() - edges, between, queued] == pytest.approx(
        [theirs[key] for key in ("host_wait", "kernel_wait", "other")], abs=0.01 * theirs.total()
    )
