"""The observer needs no compiler, and reads each release's objects as its headers lay them out."""

import importlib.util
import json
import os
import re
from pathlib import Path

import pytest

from jobs import ROOT, cli_json, result_of, run
from traces import Trace, load, verdict

OBSERVER = ROOT / "python/native/observer"
INSTALLED = Path(importlib.util.find_spec("torch").origin).parent / "include"
# `make test-matrix` names a directory with the headers of every release.
RELEASES = sorted(Path(os.environ.get("PYTORCH_HEADERS", "/nowhere")).glob("*"))


@pytest.fixture
def no_compiler(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    return {"PATH": "/nowhere", "SIDETRACE_CACHE": str(tmp_path / "empty")}


@pytest.mark.parametrize(
    ("headers", "abi"),
    [(INSTALLED, 1), *((headers, abi) for headers in RELEASES for abi in (0, 1))],
    ids=lambda each: getattr(each, "name", each),
)
def test_every_offset_is_that_of_the_releases_headers(headers, abi):
    flags = "-std=c++20", "-w", "-fno-access-control", "-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"
    unlinked = "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
    source = ROOT / "tests/python/pytorch_layout.cpp"
    run(["c++", *flags, *unlinked, f"-isystem{headers}", source, "-o", "theirs"])
    theirs = json.loads(run(["./theirs"]).stdout)
    body = re.search(r"struct aten_layout \{(.*?)\};", (OBSERVER / "aten.h").read_text(), re.S)[1]
    members = ", ".join(re.findall(r"uint16_t (.*);", body)).split(", ")
    expressions = [f"aten_layout_at(n).{key}" if key in members else key for key in theirs]
    prints = "".join(f'printf("%zu ", (size_t){each});' for each in expressions)
    loop = f'for (unsigned n = 0; n < ATEN_LAYOUTS; n++) {{ {prints} puts(""); }}'
    Path("ours.c").write_text(f'#include <stdio.h>\n#include "aten.h"\nint main(void) {{ {loop} }}')
    run(["cc", "-D_GNU_SOURCE", f"-I{OBSERVER}", f"-I{ROOT}/src", "ours.c", "-o", "ours"])
    lines = run(["./ours"]).stdout.splitlines()
    assert set(members) <= set(theirs)
    assert theirs in [dict(zip(theirs, map(int, line.split()), strict=True)) for line in lines]


def test_without_a_compiler_the_first_capture_equals_torch_profilers(no_compiler):
    def job():
        import torch

        import sidetrace

        def step(model):
            model(torch.ones(4, 8)).sum().backward()

        eager = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU())
        compiled = torch.compile(eager, backend="aot_eager")
        step(eager), step(compiled)
        with sidetrace.record(output="ours.json", shapes=True) as capture:
            step(eager), step(compiled)
        report = capture.wait()
        with torch.profiler.profile(record_shapes=True) as profile:
            step(eager), step(compiled)
        profile.export_chrome_trace("theirs.json")
        return report

    report = result_of(job, env=no_compiler)
    assert (report["outcome"], report["sources"]["pytorch"]["reason"]) == ("complete", None)
    ours, theirs = (
        [
            (span["name"], span["args"].get("Input Dims"), span["args"].get("Input type"))
            for span in trace.spans(category="cpu_op")
            if span["name"].startswith(("aten::", "autograd::", "CompiledFunction"))
        ]
        for trace in (load("ours.json"), Trace("theirs.json"))
    )
    assert ours == theirs
    assert "CompiledFunctionBackward" in {name for name, *_ in ours}
    assert not Path(no_compiler["SIDETRACE_CACHE"]).exists()


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ({}, "no_compiler"),
        ({"CXX": "no-such-c++"}, "no_compiler"),
        ({"CXX": "/bin/false"}, "build_failed"),
    ],
)
def test_without_the_addon_memory_is_missing_and_the_report_says_why(compiler, reason, no_compiler):
    def job():
        import torch

        import sidetrace

        with sidetrace.record(output="t.json", memory=True) as capture:
            torch.ones(1)
        return capture.wait()

    report = result_of(job, env=no_compiler | compiler)
    assert (report["outcome"], report["sources"]["pytorch"]["reason"]) == ("partial", reason)
    assert re.search(r"Allocations were not recorded\. .*C\+\+ compiler", report["message"])
    assert "aten::ones" in load("t.json").names()
    checks = {check["name"]: check for check in cli_json("doctor", env=no_compiler | compiler)}
    assert checks["pytorch"]["status"] == "ok"
    assert "C++ compiler" in checks["add-on"]["message"]


def test_without_the_addon_collectives_are_recorded_and_the_report_says_what_they_lack(no_compiler):
    def job():
        import torch

        import sidetrace

        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        with sidetrace.record(output="t.json") as capture:
            torch.distributed.all_reduce(torch.ones(1))
        return capture.wait()

    report = result_of(job, env=no_compiler)
    source = report["sources"]["pytorch"]
    assert (report["outcome"], source["reason"]) == ("complete", "no_compiler")
    assert source["message"].startswith("Collectives lack their groups and sizes.")
    assert "c10d::allreduce_" in load("t.json").names()


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("torch.__version__ = '2.3.1'", "older than 2.4"),
        ("torch._C.__file__ = torch.__file__", "not loaded"),
        ("torch._C.__file__ = 'libc.so.6'", "lacks a function"),
        ("del torch._C._autograd._record_function_with_args_enter", "did not call"),
        ("torch.empty_strided = lambda *_, **__: 0xDEAD", "layout that is not known"),
        ("torch.int16 = torch.int32", "layout that is not known"),
    ],
)
def test_a_pytorch_that_fails_the_self_test_runs_on_and_is_named(change, told):
    def job(change):
        import torch

        exec(change)
        import sidetrace

        with sidetrace.record(output="t.json") as capture, sidetrace.span("own"):
            torch.ones(1)
        return capture.wait()

    report = result_of(job, change)
    assert verdict(report) == ("partial", "pending", "source_failed")
    assert (report["sources"]["pytorch"]["reason"], told in report["message"]) == (
        "unsupported",
        True,
    )
    assert load("t.json").names() == ["own"]
