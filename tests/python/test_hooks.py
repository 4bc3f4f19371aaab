"""Hooks into other packages fit, or turn themselves off. `make test-matrix` has old releases."""

import importlib.util
import sys
from pathlib import Path

import pytest

from jobs import cli_json, needs_pytorch, result_of, run, script
from traces import load

with_stand_ins = needs_pytorch("2.5", "Dynamo takes no stand-ins")
with_callbacks = needs_pytorch("2.7", "Dynamo's callbacks are not paired")


def compile_and_step(change=""):
    import torch

    exec(change, {})
    import sidetrace

    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    compiled = torch.compile(lambda x: (x * 2).sum(), backend="eager")
    with sidetrace.record(output="t.json", activities="kernel") as capture:
        compiled(weight).backward()
        optimizer.step()
    return weight.tolist(), capture.wait()["sources"].get("hooks")


@with_stand_ins
def test_torch_compile_works_with_every_hook_on():
    assert result_of(compile_and_step) == [[-1, -1, -1], None]


def recompile(change=""):
    import torch
    import torch._dynamo

    exec(change, {})
    import sidetrace

    def scale(x, tag):
        return x * len(tag)

    failures = []
    compiled = torch._dynamo.optimize("eager", guard_fail_fn=failures.append)(scale)
    with sidetrace.record(output="t.json", activities="user_annotation") as capture:
        for tag in ("step 11", "step 12", "x" * 500, "last"):
            compiled(torch.ones(2), tag)
        compiled(torch.ones(2, dtype=torch.int8), "last")
    return scale.__code__.co_firstlineno, len(failures), capture.wait()["sources"].get("hooks")


@with_callbacks
def test_a_recompilation_names_its_function_and_guard():
    line, failures, hooks = result_of(recompile)
    spans = [span["args"] for span in load("t.json").spans("torch.compile")]
    place = ("scale", str(Path("recompile.py").absolute()), line)
    assert [(args["function"], args["file"], args["line"]) for args in spans] == [place] * 5
    first, second, third, long, of_a_tensor = (args.get("guard") for args in spans)
    assert (first, second, third) == (None, "tag == 'step 11'", "tag == 'step 12'")
    assert long == ("tag == '" + "x" * 500)[:197] + "..."
    assert of_a_tensor.startswith("tensor 'x' dtype mismatch")
    assert (failures, hooks) == (1 + 2 + 3 + 4, None)  # no guard was tried a second time


@with_callbacks
def test_compilations_keep_their_spans_if_they_cannot_be_named():
    change = """
from torch._dynamo import convert_frame
original = convert_frame._compile
convert_frame._compile = lambda *args, **kwargs: original(*args, **kwargs)
"""
    assert "Naming what is compiled is off" in result_of(recompile, change)[2]["message"]
    spans = load("t.json").spans("torch.compile")
    assert ["function" in span["args"] for span in spans] == [False] * 5


@with_stand_ins
def test_compiled_code_counts_steps_and_keeps_its_graph():
    def job():
        import torch

        import sidetrace

        class Plain(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                weight.sub_(1)

        def explicit():
            with sidetrace.span("work"), sidetrace.paused("gpu"):
                sidetrace.instant("mark")
                sidetrace.counter("loss", 1)
                weight.add_(2)
            sidetrace.step()

        weight = torch.zeros(2)
        optimizer = Plain([weight], {})
        counts = []
        for function in (lambda: optimizer.step(), explicit):
            compiled = torch.compile(function, backend="eager", fullgraph=True)
            with sidetrace.record(output="t.json", activities="kernel") as capture:
                for _ in range(3):
                    compiled()
            report = capture.wait()
            counts.append([report.step_source, report.last_step, report.sources.get("hooks")])
        return weight.tolist(), counts

    assert result_of(job) == [[3, 3], [["optimizer", 2, None], ["step", 5, None]]]


@with_callbacks
def test_hooks_that_do_not_fit_are_off_and_reported():
    change = """
import torch._dynamo, torch.distributed.distributed_c10d as groups
handler = torch._dynamo.callback_handler
original = handler.install_callbacks
handler.install_callbacks = lambda *args, **kwargs: original(*args, **kwargs)
del groups._update_default_pg
"""
    weights, hooks = result_of(compile_and_step, change)
    assert (weights, hooks["status"], hooks["reason"]) == ([-1] * 3, "unavailable", "unsupported")
    assert "Showing compilations is off: Dynamo's install_callbacks" in hooks["message"]
    assert "Reading the rank from torch.distributed is off" in hooks["message"]


def test_a_wrapper_passes_any_arguments_through():
    def job():
        import contextlib
        from types import SimpleNamespace

        from sidetrace import _dynamo

        @contextlib.contextmanager
        def original(*args, **kwargs):
            yield [args, kwargs]

        handler = SimpleNamespace(install_callbacks=original)
        _dynamo.show_compilations(SimpleNamespace(callback_handler=handler))
        wrapper = handler.install_callbacks
        with wrapper() as none, wrapper(1, 2, 3, trigger=4) as many:
            return none, many

    assert result_of(job) == [[[], {}], [[1, 2, 3], {"trigger": 4}]]


@with_callbacks
def test_doctor_names_a_hook_that_is_off():
    Path("sitecustomize.py").write_text("import torch._dynamo as d; del d.substitute_in_graph")
    checks = cli_json("doctor", status=None, env={"PYTHONPATH": str(Path.cwd())})
    assert [check["message"][:37] for check in checks if check["name"] == "hooks"] == [
        "Keeping compiled graphs whole is off:"
    ]


def test_a_capture_starts_while_another_thread_holds_the_loaders_lock():
    def job():
        import ctypes
        import threading

        import sidetrace

        is_inside, may_leave = threading.Event(), threading.Event()

        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
        def visit(*_):
            is_inside.set()
            return may_leave.wait()

        threading.Thread(target=ctypes.CDLL(None).dl_iterate_phdr, args=(visit, None)).start()
        is_inside.wait()
        sidetrace.start_flight()
        with sidetrace.record(output="t.json") as capture:
            sidetrace.instant("mark")
        reports = [capture.wait(), sidetrace.snapshot().wait()]
        sidetrace.stop_flight()
        may_leave.set()
        return [report.events for report in reports]

    assert result_of(job) == [1, 1]


def xla_loop(module):
    import importlib

    import torch
    import torch_xla
    import torch_xla.debug.metrics as metrics
    import torch_xla.distributed.parallel_loader as loaders

    import sidetrace

    xp = importlib.import_module(module)
    total = torch.zeros(2, device=torch_xla.device())
    with sidetrace.record(output="t.json", activities="user_annotation"):
        for step in range(5):
            with xp.StepTrace("train", step_num=step), xp.Trace("scope"):
                total = total + 1
                has_scope = "scope" in torch_xla._XLAC._get_xla_tensors_hlo([total])
    torch_xla.sync(wait=True)
    executions = metrics.metric_data("ExecuteTime")[0]
    for batch in loaders.MpDeviceLoader([torch.ones(2)] * 3, torch_xla.device()):
        with xp.StepTrace("train"):
            total = total + batch
    return executions, metrics.counter_value("MarkStep"), has_scope, total.tolist()


@pytest.mark.skipif(
    not importlib.util.find_spec("torch_xla"), reason="torch_xla is in make test-matrix only"
)
def test_step_trace_runs_the_graph_as_torch_xlas_does():
    libraries = f"{sys.base_prefix}/lib"  # torch_xla links libpython
    env = {"PJRT_DEVICE": "CPU", "XLA_HLO_DEBUG": "1", "LD_LIBRARY_PATH": libraries}
    theirs, ours = (
        run(["unshare", "-rn", *script(xla_loop, module)], env=env).stdout
        for module in ("torch_xla.debug.profiler", "sidetrace.xla")
    )
    assert ours == theirs
    assert ours.startswith("[5, ")
    assert len(load("t.json").spans("train")) == 5


def test_operators_and_compilations_are_recorded():
    def job():
        import torch

        import sidetrace

        with sidetrace.record(output="t.json") as capture:
            result = torch.compile(lambda x: x * 2, backend="eager")(torch.ones(1))
        return result.item(), capture.wait()

    result, report = result_of(job)
    names = load("t.json").names()
    assert (result, "torch.compile" in names) == (2, True)
    assert (report["outcome"], "aten::ones" in names) == ("complete", True)
