"""PyTorch in real processes, with torch.profiler as the oracle."""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs import (
    ROOT,
    SIDETRACE,
    cli,
    cli_json,
    result_of,
    run,
    script,
    status_of,
    wait_until,
)
from perfetto_engine import query
from traces import Trace, end, load, start, verdict

pytestmark = pytest.mark.usefixtures("_addon")


def both_profilers():
    """Three steps of a transformer under each profiler."""
    import torch

    import sidetrace

    torch.set_num_threads(2)
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2)
    optimizer = torch.optim.AdamW(model.parameters())

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            with torch.profiler.record_function("forward"):
                loss = model(torch.randn(4, 16, 32)).square().mean()
            loss.backward()
            optimizer.step()

    train(2)
    capture = sidetrace.capture(start_step=4, steps=3, output="ours.json")
    capture.wait_for("ready")
    train(8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        train(3)
    profile.export_chrome_trace("theirs.json")
    return capture.wait()


@pytest.fixture(scope="module")
def compared(tmp_path_factory, _addon):
    directory = tmp_path_factory.mktemp("compared")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        report = result_of(both_profilers)
    assert (verdict(report), report["step_source"]) == (("complete", "done", None), "optimizer")
    assert report["sources"]["pytorch"] == {"status": "ok", "reason": None, "message": None}
    return directory


def test_names_and_counts_equal_torch_profilers(compared):
    ours, theirs = load(compared / "ours.json"), Trace(compared / "theirs.json")
    assert ours.steps() == [4, 5, 6]
    assert ours.counts("cpu_op").total() > 3000
    for category in ("cpu_op", "user_annotation"):
        assert ours.counts(category) == Counter(
            span["name"] for span in theirs.spans(category=category)
        )


def test_forward_to_backward_flows_equal_torch_profilers(compared):
    def arrows(trace):
        names = {(span["tid"], span["ts"]): span["name"] for span in trace.spans(category="cpu_op")}
        ends = {flow["id"]: names[flow["tid"], flow["ts"]] for flow in trace.of_phase("f")}
        return Counter(
            (f["cat"], names[f["tid"], f["ts"]], ends[f["id"]]) for f in trace.of_phase("s")
        )

    ours = arrows(load(compared / "ours.json"))
    assert ours["fwdbwd", "aten::addmm", "AddmmBackward0"] > 0
    assert ours == arrows(Trace(compared / "theirs.json"))


def test_a_step_ends_with_its_optimizers_annotation(compared):
    trace = load(compared / "ours.json")
    for step, update in zip(
        trace.step_spans(), trace.spans("Optimizer.step#AdamW.step"), strict=True
    ):
        assert step["tid"] == update["tid"]
        assert start(step) < start(update) < end(update) < end(step)


def test_summary_reads_torch_profilers_trace(compared):
    ours, theirs = cli_json("summary", compared / "ours.json", compared / "theirs.json")
    calls = [
        {each["name"]: each["calls"] for each in summary["operators"]} for summary in (ours, theirs)
    ]
    assert calls[0] == calls[1] != {}


@pytest.mark.peers
def test_perfetto_sees_every_slice_and_flow(compared):
    trace = load(compared / "ours.json")
    slices, flows, problems = query(
        compared / "ours.json",
        "select name, dur, depth from slice where category != 'python_sample' order by ts",
        "select count(*) as flows from flow",
        "select name from stats where value > 0 and severity != 'info'",
    )
    assert (flows, problems) == ([(len(trace.of_phase("s")),)], [])
    open_ends = []
    for span, (name, duration, depth) in zip(trace.slices(), slices, strict=True):
        open_ends = [time for time in open_ends if time > start(span)]
        assert (name, depth) == (span["name"], len(open_ends))
        assert abs(duration - 1000 * span["dur"]) <= 1
        open_ends.append(end(span))


def analysed(directory):
    from hta.trace_analysis import TraceAnalysis

    return TraceAnalysis(trace_dir=str(directory), include_last_profiler_step=True).t


@pytest.mark.peers
def test_holistic_trace_analysis_loads_the_trace(compared):
    cli("convert", compared / "ours.json", "-o", "hta")
    loaded = analysed("hta")
    frame, symbols = loaded.get_trace(0), loaded.symbol_table.get_sym_id_map()
    assert loaded.get_iterations(0) == [4, 5, 6]
    assert (frame["name"] == symbols["aten::addmm"]).sum() == len(
        load(compared / "ours.json").spans("aten::addmm")
    )


def test_an_unmodified_script_is_captured_from_outside(spawn):
    job = spawn(SIDETRACE, "run", "--", sys.executable, ROOT / "examples" / "train.py")
    wait_until(lambda: status_of(job))  # most likely before it has imported torch
    lines = cli("capture", "--steps", "3", "--step-timeout", "2m").stdout.splitlines()
    trace = load(next(line for line in lines if line.endswith(".json.gz")))
    assert len(trace.steps()) == len(trace.spans("Optimizer.step#AdamW.step")) == 3
    assert any(line.endswith("aten::mm") for line in lines)


@pytest.mark.parametrize("order", [["torch", "sidetrace"], ["sidetrace", "torch"]])
def test_all_threads_are_recorded_in_either_order_of_imports(order):
    def job(order):
        import threading

        modules = {name: __import__(name) for name in order}
        torch, sidetrace = modules["torch"], modules["sidetrace"]
        go = threading.Event()
        weight = torch.ones(3, requires_grad=True)
        results = []
        early = threading.Thread(target=lambda: go.wait() and results.append(weight.exp().sum()))
        late = threading.Thread(target=lambda: results[0].backward())
        early.start()
        with sidetrace.record(output="t.json"):
            go.set()
            early.join()
            late.start()
            late.join()
            with sidetrace.paused("cpu_op"), torch.profiler.record_function("only annotated"):
                weight.sin()
            weight.cos()
        return [early.native_id, late.native_id]

    threads = result_of(job, order)
    trace = load("t.json")
    assert [trace.spans(name)[0]["tid"] for name in ("aten::exp", "ExpBackward0")] == threads
    assert [[flow["tid"] for flow in trace.of_phase(phase)] for phase in "sf"] == [
        [tid] * 2 for tid in threads
    ]
    assert [len(trace.spans(name)) for name in ("only annotated", "aten::sin", "aten::cos")] == [
        1,
        0,
        1,
    ]


def test_which_optimizer_counts():
    def job():
        import gc

        import torch

        import sidetrace

        weight = torch.ones(3, requires_grad=True)

        class Wrapper(torch.optim.Optimizer):
            def __init__(self):
                super().__init__([weight], {})
                self.inner = torch.optim.SGD([weight])

            def step(self):
                self.inner.step()
                self.inner.step()

        def record(name, *calls):
            with sidetrace.record(output=f"{name}.json") as capture:
                for call in calls * 3:
                    call()
            report = capture.wait()
            return report.first_step, report.last_step, report.step_source

        first, second = Wrapper(), torch.optim.Adam([weight])
        results = [record("nested", first.step)]
        results.append(record("two", second.step, first.step))
        del first
        gc.collect()
        results.append(record("successor", second.step))
        sidetrace.step()
        results.append(record("explicit", second.step, second.step, sidetrace.step))
        return results

    assert result_of(job) == [
        [0, 2, "optimizer"],
        [3, 5, "optimizer"],
        [6, 8, "optimizer"],
        [10, 12, "step"],
    ]
    nested = load("nested.json")
    assert {step["tid"] for step in nested.step_spans()} == {nested.report["pid"]}


def test_compiled_optimizers_count_steps_and_keep_their_graphs():
    def job():
        import gc
        import warnings

        import torch
        from torch._dynamo.utils import counters

        class Plain(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    weight.sub_(weight.grad)

        def train(make_optimizer, fullgraph):
            torch._dynamo.reset()
            counters.clear()
            gc.collect()
            weight = torch.ones(3, requires_grad=True)
            optimizer = make_optimizer([weight])
            step = torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=fullgraph)
            for _ in range(3):
                weight.sum().backward()
                step()
            return counters["stats"]["unique_graphs"], len(counters["graph_break"])

        def train_both():
            return train(torch.optim.Adam, False), train(lambda weights: Plain(weights, {}), True)

        without = train_both()
        import sidetrace

        warnings.simplefilter("error", UserWarning)
        with sidetrace.record(output="t.json"):
            return without, train_both()

    without, with_sidetrace = result_of(job)
    assert without == with_sidetrace
    assert load("t.json").steps() == [0, 1, 2, 3, 4, 5]


def data_parallel_rank(rank=None):
    import os
    import sys

    import torch
    import torch.distributed as dist

    if rank is None:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters())
    data = torch.utils.data.TensorDataset(torch.ones(10_000, 8))
    loader = torch.utils.data.DataLoader(data, num_workers=1, multiprocessing_context="spawn")
    while os.getppid() != 1:
        for (batch,) in loader:
            model(batch).sum().backward()
            optimizer.step()
            if os.path.exists("enough"):
                sys.exit()


def wait_for_ranks(count):
    def all_step():
        listed = cli_json("ls")
        return [each["step"] is not None for each in listed].count(True) == count and listed

    return wait_until(all_step)


@pytest.fixture
def _ranks_end():
    yield
    Path("enough").touch()  # torchrun puts its ranks in process groups of their own


@pytest.mark.usefixtures("_ranks_end")
def test_torchrun_gives_a_trace_for_each_rank(spawn):
    torchrun = Path(sys.executable).with_name("torchrun")
    options = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    launcher = spawn(SIDETRACE, "run", "--", torchrun, *options, *script(data_parallel_rank)[1:])
    listed = wait_for_ranks(2)
    assert [(each["rank"], each["world_size"]) for each in listed] == [(0, 2), (1, 2)]
    reports = cli_json(
        "capture", "--pid", launcher.pid, "--steps", "3", "-o", "out/t.pt.trace.json"
    )
    assert sorted(os.listdir("out")) == ["t.rank0.pt.trace.json", "t.rank1.pt.trace.json"]
    for rank, report in enumerate(reports):
        trace = load(report["output"])
        assert trace.json["distributedInfo"] == {"rank": rank, "world_size": 2, "backend": "gloo"}
        assert len(trace.steps()) == len(trace.spans("gloo:all_reduce")) == 3


@pytest.mark.usefixtures("_ranks_end")
def test_the_rank_comes_from_the_process_group_without_a_launcher(spawn):
    for rank in (1, 0):
        spawn(SIDETRACE, "run", *script(data_parallel_rank, rank))
    assert [each["rank"] for each in wait_for_ranks(2)] == [0, 1]
    assert [load(report["output"]).report["rank"] for report in cli_json("capture")] == [0, 1]


def test_the_pytorch_example():
    assert "complete" in run([sys.executable, ROOT / "examples" / "capture_in_code.py"]).stdout
    trace = load("steps.json.gz")
    assert (trace.steps(), len(trace.spans("load")), len(trace.of_phase("C"))) == (
        [10, 11, 12],
        3,
        3,
    )
