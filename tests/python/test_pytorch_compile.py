"""torch.compile: what a capture shows of it, and what sidetrace's calls do inside it."""

import pytest

from jobs import needs_pytorch, result_of
from traces import Trace, end, load, start

pytestmark = needs_pytorch("2.5", "Dynamo takes no stand-ins")


def compiling_job():
    import torch
    from torch._dynamo.utils import counters

    import sidetrace

    @sidetrace.span("decorated")
    @sidetrace.paused("gpu")
    def inner(x):
        sidetrace.step()
        return x.cos()

    def whole(x, number):
        with sidetrace.span("inside", number=number), sidetrace.paused("cpu"):
            x = inner(x.sin())
        sidetrace.instant("mark")
        sidetrace.counter("count", number)
        sidetrace.step(number)
        return x.sum()

    def broken(x):
        with sidetrace.span("around"):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

    def counts():
        return counters["stats"]["unique_graphs"], len(counters["graph_break"])

    def train(*numbers):
        for number in numbers:
            compiled(x, number).backward()

    x = torch.ones(3, requires_grad=True)
    dynamic = True if torch.__version__ < "2.16" else None  # for the step's number; see the docs
    compiled = torch.compile(whole, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    train(10)
    results = {"before": counts()}
    with sidetrace.record(shapes=True, memory=True, flops=True, output="ours.json"):
        train(20, 30, 40)
    with torch.profiler.profile() as profile:
        train(50, 60, 70)
    profile.export_chrome_trace("theirs.json")
    results["after"] = counts()
    torch.compiler.reset()
    counters.clear()
    with sidetrace.record(shapes=True, flops=True, output="compiling.json") as capture:
        torch.compile(broken, backend="aot_eager", dynamic=True)(x)
        with sidetrace.span("eager"), sidetrace.paused("cpu_op"):
            x.tan()
    capture.wait()
    return results | {"broken": counts()}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module")
def counts(directory, _addon):
    """Of graphs and of breaks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        return result_of(compiling_job, env={"SIDETRACE_DIR": str(directory)})


def test_neither_calls_nor_captures_break_or_recompile_a_graph(counts):
    assert counts["before"] == counts["after"] == [1, 0]


def test_a_span_around_a_graph_break_keeps_both_graphs(counts):
    assert counts["broken"] == [2, 1]


@pytest.mark.usefixtures("counts")
def test_every_step_in_a_graph_counts_in_order(directory):
    assert load(directory / "ours.json").steps() == [10, 11, 20, 21, 30, 31, 40]


@pytest.mark.usefixtures("counts")
def test_compiled_regions_equal_torch_profilers(directory):
    ours, theirs = (
        [span["name"] for span in trace.spans(category="cpu_op") if "::" not in span["name"]]
        for trace in (load(directory / "ours.json"), Trace(directory / "theirs.json"))
    )
    assert ours == theirs
    assert ours.count("Torch-Compiled Region: 0/0") == ours.count("CompiledFunction") == 3


@needs_pytorch("2.8", "Dynamo does not say what it compiles")
@pytest.mark.usefixtures("counts")
def test_compilations_are_spans_also_after_a_reset(directory):
    trace = load(directory / "compiling.json")
    first, second = trace.spans("torch.compile")
    assert [(span["args"]["trigger"], span["args"]["compile_id"]) for span in (first, second)] == [
        ("dynamo", "0/0"),
        ("dynamo", "1/0"),
    ]
    assert end(first) < start(trace.spans("Torch-Compiled Region: 0/0")[0])


@pytest.mark.usefixtures("counts")
def test_outside_compiled_code_the_calls_still_work(directory):
    trace = load(directory / "compiling.json")
    assert [len(trace.spans(name)) for name in ("eager", "aten::tan", "around")] == [1, 0, 0]
