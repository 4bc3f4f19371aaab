"""`sidetrace run --replace-torch-profiler`, under frameworks that call torch.profiler."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from jobs import SIDETRACE, in_own_network, run, script
from traces import load

pytestmark = pytest.mark.usefixtures("_addon")


def replaced(function, flag="--replace-torch-profiler"):
    result = run(in_own_network(SIDETRACE, "run", flag, "--", *script(function)))
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


def with_accelerate():
    import torch
    from accelerate import Accelerator, ProfileKwargs

    options = ProfileKwargs(activities=["cpu"], record_shapes=True, output_trace_dir="traces")
    accelerator = Accelerator(cpu=True, kwargs_handlers=[options])
    model = accelerator.prepare(torch.nn.Linear(4, 4))
    with accelerator.profile() as profiler:
        model(torch.ones(2, 4))
    return [row.count for row in profiler.key_averages() if row.key == "aten::linear"]


def test_accelerate():
    assert replaced(with_accelerate)[0] == [1]
    (trace,) = map(load, Path("traces").iterdir())
    assert trace.report["outcome"] == "complete"
    assert trace.spans("aten::linear")[0]["args"]["Input Dims"][0] == [2, 4]


def with_lightning():
    import lightning
    import torch
    from lightning.pytorch.profilers import PyTorchProfiler

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    profiler = PyTorchProfiler(dirpath="traces", filename="profile", row_limit=-1)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, profiler=profiler, **quiet)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(16, 4), 2))
    return "done"


@pytest.mark.skipif(not find_spec("lightning"), reason="make test-matrix installs Lightning")
def test_lightning():
    replaced(with_lightning)
    (trace,) = map(load, Path("traces").glob("*.json"))
    assert trace.report["outcome"] == "complete"
    assert len(trace.spans("aten::linear")) == 3
    assert "aten::linear" in Path("traces/fit-profile.txt").read_text()


def with_a_refused_argument():
    import inspect

    import torch
    from torch.profiler import profile

    with profile(custom_trace_id_callback=lambda: "mine") as profiler:
        torch.ones(2)
    profiler.export_chrome_trace("t.json")
    return type(profiler).__module__, "record_shapes" in inspect.signature(profile).parameters


def test_an_argument_that_only_pytorch_takes_gets_its_profiler():
    result, errors = replaced(with_a_refused_argument)
    assert result == ["torch.profiler.profiler", True]
    assert "stays PyTorch's own: custom_trace_id_callback" in errors


def inside_a_compiled_graph():
    import torch

    @torch.compile(fullgraph=True, backend="eager")
    def double(x):
        with torch.profiler.profile():
            return x * 2

    return double(torch.ones(1)).item(), torch.profiler.profile.__module__


def test_a_profiler_inside_a_compiled_graph_is_ignored():
    assert replaced(inside_a_compiled_graph)[0] == [2, "sidetrace.torch._replace"]


def with_a_blocked_export():
    import threading

    import torch

    from sidetrace.torch._window import Window

    has_returned, export = threading.Event(), Window.export
    Window.export = lambda *arguments: (has_returned.wait(), export(*arguments))
    with torch.profiler.profile() as profiler:
        torch.ones(2)
    profiler.export_chrome_trace("t.json")
    has_returned.set()
    return "returned"


def test_a_deferred_export_returns_at_once_and_is_written_by_the_exit():
    assert replaced(with_a_blocked_export, "--defer-exports")[0] == "returned"
    assert "aten::ones" in load("t.json").names()


def during_a_capture():
    import torch

    import sidetrace

    with sidetrace.record(output="ours.json"), torch.profiler.profile() as profiler:
        torch.ones(2)
    names = [row.key for row in profiler.key_averages()]
    return "aten::ones" in names, isinstance(profiler, torch.profiler.profile)


def test_a_profiler_that_starts_during_a_capture_becomes_pytorchs():
    result, errors = replaced(during_a_capture)
    assert (result, "becomes PyTorch's own" in errors) == ([True, True], True)


def after_the_main_thread():
    import threading

    import torch

    def train():
        threading.main_thread().join()
        with torch.profiler.profile() as profiler:
            torch.ones(2)
        profiler.export_chrome_trace("t.json")

    threading.Thread(target=train).start()
    return "returned"


def test_a_deferred_export_after_the_main_thread_has_returned():
    replaced(after_the_main_thread, "--defer-exports")
    assert "aten::ones" in load("t.json").names()
