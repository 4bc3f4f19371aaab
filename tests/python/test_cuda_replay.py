"""Real GPU traces that Kineto wrote, played through the stand-in for CUPTI."""

import shutil
from decimal import Decimal
from pathlib import Path

import pytest

from jobs import ROOT, result_of
from traces import Trace, load

pytestmark = pytest.mark.peers
WORK = ("kernel", "gpu_memcpy", "gpu_memset")
DETAILS = {"device", "context", "stream", "grid", "block", "registers per thread", "shared memory"}
DETAILS |= {"blocks per SM", "warps per SM", "est. achieved occupancy %"}
DETAILS |= {"bytes", "memory bandwidth (GB/s)"}


def replay(path):
    """Each thread of the original makes its calls at their times, as its own clock tells them."""
    import ctypes
    import gzip
    import json
    import time
    from collections import defaultdict
    from concurrent.futures import ThreadPoolExecutor
    from decimal import Decimal

    import sidetrace
    from fake_cuda import KERNEL, MEMCPY, MEMSET, Cuda, wait_until, work

    with gzip.open(path) as file:
        events = [e for e in json.load(file, parse_float=Decimal)["traceEvents"] if e["ph"] == "X"]
    calls = sorted((e for e in events if e["cat"] == "cuda_runtime"), key=lambda e: e["ts"])
    names = {call["name"] + "_v3020": call["args"]["cbid"] for call in calls}
    cuda = Cuda(functions=names | {"cudaGetDevice_v3020": 17})
    kinds = {"kernel": KERNEL, "gpu_memcpy": MEMCPY, "gpu_memset": MEMSET}
    launched = defaultdict(list)
    for event in events:
        if event["cat"] in kinds:
            launched[event["args"]["correlation"]].append(event)
    set_clock = ctypes.CDLL(None).set_thread_clock

    def times(event):
        return [offset + int(1000 * each) for each in (event["ts"], event["ts"] + event["dur"])]

    def work_of(event):
        args = defaultdict(int, event["args"])
        fields = dict(zip(("start_ns", "end_ns"), times(event), strict=True))
        fields |= {key: args[key] for key in ("device", "stream", "bytes")}
        fields |= {key: tuple(args[key] or (0, 0, 0)) for key in ("grid", "block")}
        fields |= {"registers": args["registers per thread"], "detail": (8, 3, 3)}
        return work(
            kinds[event["cat"]], event["name"], shared_memory=args["shared memory"], **fields
        )

    def play(thread):
        for call in (call for call in calls if call["tid"] == thread):
            set_clock(ctypes.c_int64(times(call)[0]))
            correlation = cuda.enter(call["name"])
            set_clock(ctypes.c_int64(times(call)[1]))
            cuda.exit(
                call["name"], correlation, *map(work_of, launched[call["args"]["correlation"]])
            )

    with sidetrace.record(output="ours/t.json") as capture:
        offset = time.monotonic_ns() - int(1000 * calls[0]["ts"])
        for thread in {call["tid"] for call in calls}:
            with ThreadPoolExecutor(1) as own_thread:
                own_thread.submit(play, thread).result()
        wait_until(lambda: time.monotonic_ns() > times(calls[-1])[1])
    return cuda.finish(capture)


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


@pytest.mark.usefixtures("cuda")
def test_a_replayed_training_run_is_analysed_as_the_original_is(faults, monkeypatch):
    original = ROOT.parent / "shared/traces/a100-nccl.json.gz"
    if not original.exists():
        pytest.skip("this needs a trace from a real GPU, ../shared/traces/a100-nccl.json.gz")
    report = result_of(replay, str(original), env=faults | {"SIDETRACE_CLOCK": "monotonic"})
    assert report["outcome"] == "complete"

    ours, theirs = load("ours/t.json"), Trace(original)
    for category in WORK:
        pairs = zip(ours.spans(category=category), theirs.spans(category=category), strict=True)
        for our, their in pairs:
            assert (our["name"], our["dur"], our["tid"]) == (
                their["name"],
                their["dur"],
                their["tid"],
            )
            if their["args"].get("shared memory", 0) > 48 * 1024:
                del their["args"]["est. achieved occupancy %"]  # Kineto gives these 0
            for key in their["args"].keys() & DETAILS:
                assert our["args"][key] == pytest.approx(their["args"][key], rel=Decimal("1e-4")), (
                    key,
                    their,
                )

    Path("theirs").mkdir()
    shutil.copy(original, "theirs")
    monkeypatch.setenv("HTA_DISABLE_NS_ROUNDING", "1")
    expected = analyses("theirs")
    for name, table in analyses("ours").items():
        assert len(table) > 2
        assert table.to_dict() == pytest.approx(expected[name].to_dict(), rel=1e-4, abs=1), name
