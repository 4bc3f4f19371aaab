"""Code annotated with NVTX, through NVIDIA's own headers and Python package, needs no change."""

import json
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from jobs import (
    PACKAGE,
    ROOT,
    SIDETRACE,
    cli,
    copies_in,
    finish,
    nvtx_headers,
    report_from,
    result_of,
    run,
    script,
    status_of,
    wait_for_events,
    wait_until,
)
from traces import end, load, start

VARIABLE = "NVTX_INJECTION64_PATH"
LIBRARY = (PACKAGE / "libsidetrace.so.0").resolve()
SOURCE = ROOT / "tests/python/annotated.c"


def build(output, *words):
    run(
        [
            "cc",
            f"-I{nvtx_headers()}",
            f"-I{PACKAGE}/include",
            *words,
            "-pthread",
            "-ldl",
            "-o",
            output,
        ]
    )
    return output


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("nvtx") / "linked", SOURCE, LIBRARY, f"-Wl,-rpath,{PACKAGE}"
    )


@pytest.fixture
def other_copy():
    """The library of another installation."""
    Path("other").mkdir()
    return Path(shutil.copy(LIBRARY, "other")).resolve()


def described(trace):
    ours = ("domain", "category", "payload")
    return [
        (
            event["ph"],
            event["name"],
            *(event["args"][key] for key in ours if key in event.get("args", {})),
        )
        for event in trace.recorded()
    ]


def unfinished(trace):
    return [span["name"] for span in trace.spans() if span["args"].get("unfinished")]


def check_marks(trace, count):
    """Each mark's name lists the spans around it."""
    marks = trace.of_phase("i")
    assert len(marks) == count
    for mark in marks:
        around = [each["name"] for each in trace.spans() if start(each) < start(mark) < end(each)]
        assert (" ".join(around) or "-") == mark["name"]


def check_captures_work(job, spawn):
    wait_until(lambda: status_of(job))
    client = spawn(SIDETRACE, "capture", "--until-stopped", "--json")
    wait_for_events(job)
    cli("stop")
    assert load(report_from(client, 0)["output"]).spans("work")


def test_every_form_of_call_is_recorded_with_its_arguments(linked):
    cli("run", linked, "forms")
    trace = load("t.json")
    assert trace.report["outcome"] == "complete"
    assert {event["cat"] for event in trace.recorded()} == {"user_annotation"}
    assert described(trace) == [
        ("X", "push"),
        ("X", "push é€😀"),
        ("X", "push ex", "default one"),
        ("X", "registered", "io", "io one"),
        ("X", "start"),
        ("X", "start wide"),
        ("X", "start ex", "default two"),
        ("X", "start in", "wide é", 2),
        ("i", "mark"),
        ("i", "a\ufffd\ufffd"),
        ("i", "registered é", "io", "io two"),
        ("i", "UNSIGNED_INT64", str(2**64 - 1)),
        ("i", "INT64", -(2**63)),
        ("i", "DOUBLE", Decimal("0.25")),
        ("i", "UNSIGNED_INT32", 2**32 - 1),
        ("i", "INT32", -7),
        ("i", "FLOAT", Decimal("1.5")),
        ("i", "(unnamed)"),
        ("i", "(unnamed)"),
        ("i", "€" * 1365),
    ]
    assert unfinished(trace) == []


def test_ranges_stay_balanced_across_toggles_domains_and_captures(linked):
    cli("run", linked, "balance")
    first, second = load("first.json"), load("second.json")
    check_marks(first, 4)
    assert unfinished(first) == ["spanning", "old"]
    check_marks(second, 1)
    assert unfinished(second) == []


def test_any_thread_ends_a_started_range_and_other_ids_end_none(linked):
    cli("run", linked, "handover")
    trace = load("t.json")
    (mark,) = trace.of_phase("i")
    assert [span["name"] for span in trace.spans() if end(span) > start(mark)] == ["request"] * 1000
    assert unfinished(trace) == []


def test_thread_names_become_the_titles_of_rows(linked):
    cli("run", linked, "threads")
    trace = load("t.json")
    last = {
        row["tid"]: row["args"]["name"]
        for row in trace.of_phase("M")
        if row["name"] == "thread_name"
    }
    assert {mark["name"]: last[mark["tid"]].split(maxsplit=2)[2] for mark in trace.recorded()} == {
        "named before": "(a name much longer than the kernel's 15 bytes)",
        "named by another": "(loader é)",
        "named as a resource": "(resource)",
        "renamed": "(later)",
    }


def test_what_passes_a_limit_is_counted_as_dropped(linked):
    cli("run", linked, "limits")
    traces = [load(f"{name}.json") for name in ("deep", "domains", "strings")]
    counts = [(trace.report["events"], trace.report["dropped"]) for trace in traces]
    assert counts == [(1024, 76), (31, 9), (1, 1)]
    assert unfinished(traces[1]) == []


def test_a_forked_child_keeps_the_levels_and_none_of_the_spans(linked):
    cli("run", linked, "forks")
    for trace in load("parent.json"), load("child.json"):
        check_marks(trace, 1)
        assert unfinished(trace) == []


def test_run_makes_a_program_capturable_that_does_not_link_the_library(spawn):
    job = spawn(SIDETRACE, "run", build(Path("unlinked").absolute(), "-DUNLINKED", SOURCE))
    check_captures_work(job, spawn)
    assert finish(job) == ("", "")


def test_run_gives_way_to_another_tool_and_says_so(other_copy):
    command = ["run", "printenv", VARIABLE]
    result = cli(*command, env={VARIABLE: "/opt/tool.so"})
    assert result.stdout == "/opt/tool.so\n"
    assert f"not be recorded: {VARIABLE} is already set to /opt/tool.so" in result.stderr
    result = cli(*command, env={VARIABLE: str(other_copy)})
    assert (result.stdout, result.stderr) == (f"{LIBRARY}\n", "")


def test_a_command_without_its_library_says_so():
    Path("bin").mkdir()
    result = run([shutil.copy(SIDETRACE, "bin"), "run", "printenv", VARIABLE], status=1)
    assert "libsidetrace.so.0 was not found" in result.stderr


def test_a_program_that_links_another_installation_holds_only_that(linked, spawn, other_copy):
    job = spawn(SIDETRACE, "run", linked, env={"LD_LIBRARY_PATH": str(other_copy.parent)})
    check_captures_work(job, spawn)
    assert copies_in(job) == {other_copy}


def test_a_copy_that_nvtx_loads_before_the_linked_one_has_started_stands_down(spawn, other_copy):
    Path("early.c").write_text("""
        #include <nvtx3/nvToolsExt.h>
        __attribute__((constructor)) static void early(void) { nvtxMarkA("early"); }
        void work(void) { nvtxRangePushA("work"); nvtxRangePop(); }
    """)
    Path("main.c").write_text("""
        #include <unistd.h>
        void work(void);
        int main(void) { for (;; usleep(1000)) work(); }
    """)
    early = build(Path("early.so").absolute(), "-shared", "-fPIC", "early.c")
    # The constructors of the last library run first.
    build(
        "program",
        "main.c",
        "-Wl,--no-as-needed",
        other_copy,
        early,
        f"-Wl,-rpath,{other_copy.parent}",
    )
    job = spawn(SIDETRACE, "run", "./program")
    check_captures_work(job, spawn)
    assert copies_in(job) == {other_copy, LIBRARY}
    threads = [each.read_text() for each in Path(f"/proc/{job.pid}/task").glob("*/comm")]
    assert threads.count("sidetrace-srv\n") == 1


@pytest.mark.parametrize("first", ["nvtx", "sidetrace"])
def test_python_holds_one_copy_whichever_loads_it_first(spawn, other_copy, first):
    def program(first):

        import nvtx

        if first == "nvtx":
            nvtx.mark("early")
        import sidetrace

        with sidetrace.record(output="t.json") as capture:
            nvtx.mark("seen")
        print(capture.wait().events, flush=True)
        sys.stdin.read()

    job = spawn(*script(program, first), env={VARIABLE: str(other_copy)})
    assert job.stdout.readline() == "1\n"
    assert copies_in(job) == {other_copy if first == "nvtx" else LIBRARY}


def test_xla_gets_no_domain_so_that_its_kernels_keep_their_operations():
    Path("domains.c").write_text(
        "#include <nvtx3/nvToolsExt.h>\n"
        'int main(void) { return 2 * !nvtxDomainCreateA("other") + !!nvtxDomainCreateA("TSL"); }'
    )
    assert run([SIDETRACE, "run", build("./domains", "domains.c")], status=None).returncode == 0


@pytest.mark.parametrize("prefix", [[], [SIDETRACE, "run"]], ids=["imported", "run"])
def test_the_nvtx_package_is_recorded(prefix):
    def program():
        import nvtx

        import sidetrace

        @nvtx.annotate(domain="model")
        def forward():
            nvtx.mark("mark", payload=0.5)

        with sidetrace.record(output="t.json") as capture, sidetrace.span("ours"):
            with nvtx.annotate("load", color="red", category="disk", payload=3):
                forward()
            nvtx.end_range(nvtx.start_range("started", payload=[1, 2]))
        capture.wait()

    assert run([*prefix, *script(program)]).stderr == ""
    trace = load("t.json")
    assert described(trace) == [
        ("X", "ours"),
        ("X", "load", "disk", 3),
        ("X", "forward", "model"),
        ("i", "mark", Decimal("0.5")),
        ("X", "started"),
    ]
    assert unfinished(trace) == []


def test_importing_displaces_no_tool_and_starts_nothing_in_a_child():
    def program(child):
        import os
        import subprocess

        import sidetrace  # noqa: F401

        return os.environ["NVTX_INJECTION64_PATH"], subprocess.check_output(child, text=True)

    def child():
        import os

        import nvtx

        return type(nvtx.get_domain()).__name__, os.listdir(os.environ["SIDETRACE_DIR"])

    variable, said = result_of(program, script(child))
    assert (Path(variable).resolve(), json.loads(said)) == (LIBRARY, ["Domain", []])
    assert result_of(program, ["true"], env={VARIABLE: "/opt/tool.so"})[0] == "/opt/tool.so"


def test_pytorchs_nvtx_is_recorded():
    def program():
        import torch

        import sidetrace

        with sidetrace.record(output="t.json", activities="user_annotation") as capture:
            levels = [torch.cuda.nvtx.range_push("pushed")]
            with torch.cuda.nvtx.range("block"):
                torch.cuda.nvtx.mark("pushed block")
            levels.append(torch.cuda.nvtx.range_pop())
            torch.cuda.nvtx.range_end(torch.cuda.nvtx.range_start("started"))
        capture.wait()
        return levels

    assert result_of(program) == [0, 0]
    trace = load("t.json")
    check_marks(trace, 1)
    assert (len(trace.spans("started")), unfinished(trace)) == (1, [])
