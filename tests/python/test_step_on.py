"""`sidetrace run --step-on` for Python's functions and for spans. test_xla_* have jitted ones."""

import json
from pathlib import Path

import pytest

from jobs import cli
from traces import load

PROGRAM = """
import inspect, json, sys
import sidetrace
from library import Engine

def plain(x):
    "Its docstring."
    def inner():
        return x
    if x % 2:
        return inner()

class Model:
    async def serve(self):
        return 1

    def batches(self):
        yield 1

def main():
    def local():
        pass

    with sidetrace.record(output="t.json") as capture:
        results = [plain(x) for x in range(2)]
        results += [local() for _ in range(3)]
        results += [list(Model().batches()) for _ in range(4)]
        results += [Engine().advance() for _ in range(5)]
        for _ in range(6):
            with sidetrace.span("request"):
                pass
        for _ in range(7):
            __import__("asyncio").run(Model().serve())
        sidetrace.instant("end")
    report = capture.wait()
    facts = plain.__doc__, str(inspect.signature(plain)), inspect.getsourcelines(plain)[1]
    print(json.dumps([report.step_source, report.last_step, results, facts]))

main()
"""
RESULTS = [None, 1, *[None] * 3, *[[1]] * 4, *[7] * 5], ["Its docstring.", "(x)", 6]


def stepped(name, program, **env):
    Path("program.py").write_text(program)
    result = cli("run", "--step-on", name, "--", "python", "program.py", env=env)
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def _own_python(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(__import__("sys").executable).parent), prepend=":")


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("plain", 2),
        ("local", 3),
        ("Model.batches", 4),
        ("Engine.advance", 5),
        ("library.Engine.advance", 5),
        ("request", 6),
        ("serve", 7),
        ("advance", None),  # a library's function needs a dot
        ("Other.batches", None),
    ],
)
def test_each_call_ends_a_step_and_the_function_is_as_it_was(name, steps):
    Path("site-packages").mkdir()
    library = "class Engine:\n    def advance(self):\n        return 7\n"
    Path("site-packages/library.py").write_text(library)
    for _ in range(2):  # the second time from bytecode
        found = stepped(name, PROGRAM, PYTHONPATH=str(Path("site-packages").absolute()))
        assert found == [steps and name, steps, *RESULTS]


def test_the_programs_own_modules_are_not_displaced():
    Path("ast.py").write_text("IS_OWN = True")
    program = "import ast\ndef step(): pass\nprint(int(ast.IS_OWN))"
    assert stepped("step", program) == 1


def test_a_function_without_its_source_is_left_alone_and_reported():
    program = """
import json, sidetrace
exec("def work(): return 3")
report = sidetrace.capture(duration="1ms", output="t.json").wait()
print(json.dumps([work(), report.sources["hooks"].message]))
"""
    result, message = stepped("work", program)
    assert (result, "Stepping on work in <string> is off" in message) == (3, True)


@pytest.mark.parametrize("name", ["update", "compiled", "batch"])
def test_with_pytorch_the_choice_comes_before_the_optimizer(name):
    pytest.importorskip("numpy", reason="this environment has no PyTorch")
    program = """
import sidetrace, torch
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=1)

def update():
    optimizer.step(), optimizer.step()

@torch.compile(backend="eager", fullgraph=True)
def compiled(x):
    return x * 2

with sidetrace.record(output="t.json") as capture:
    for _ in range(3):
        with torch.profiler.record_function("batch"):
            update(), compiled(torch.ones(1))
    sidetrace.instant("end")
print(capture.wait().last_step)
"""
    assert stepped(name, program) == 3
    assert load("t.json").report["step_source"] == name


AWKWARD = """
import json, marshal, subprocess, sys
import sidetrace

class Base:
    def advance(self):
        return "\\d" is "a warning"

class Derived(Base):
    def advance(self):
        return super().advance()

class Stream:
    async def advance(self):
        yield 1
        return

def advance():
    return 5

with sidetrace.record(output="t.json") as capture:
    Derived().advance(), Derived().advance()
    sidetrace.instant("end")
by_value = marshal.dumps(advance.__code__)
there = f"import marshal; print(type(lambda: 0)(marshal.loads({by_value}), {{}})())"
answer = subprocess.check_output([sys.executable, "-I", "-c", there], env={}, text=True)
print(json.dumps([capture.wait().last_step, answer]))
"""


def test_super_is_one_step_and_the_function_still_runs_without_sidetrace():
    assert stepped("advance", AWKWARD) == [2, "5\n"]


def test_a_call_inside_a_compiled_branch_changes_nothing():
    pytest.importorskip("numpy", reason="this environment has no PyTorch")
    program = """
import torch
def advance(x):
    return x + 1
branch = lambda x: torch.cond(x.sum() > 0, advance, torch.neg, (x,))
print(torch.compile(branch, backend="eager", fullgraph=True)(torch.ones(1)).tolist())
"""
    assert stepped("advance", program) == [2]
