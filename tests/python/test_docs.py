"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from jobs import (
    PACKAGE,
    ROOT,
    SIDETRACE,
    cli,
    cli_json,
    finish,
    free_port,
    run,
    script,
    stepping_job,
    wait_until,
)
from traces import load

PAGES = {
    str(p.relative_to(ROOT)): p.read_text() for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# What the examples leave to the reader.
PRELUDE = """
import torch
batches = [torch.ones(2)] * 10
train = torch.sum
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def commands(page):
    """--dynolog is left to test_dynolog.py, which has a daemon's socket of its own."""
    lines = re.findall(r"^    (sidetrace .*)", PAGES[page], re.MULTILINE)
    return [line for line in lines if "--dynolog" not in line]


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "python")])
def test_python_examples(page):
    code = "\n".join(blocks(page, "python"))
    Path("example.py").write_text((PRELUDE if "batches" in code else "") + code)
    run([sys.executable, "example.py"])
    assert [*Path().rglob("*.json*"), *Path().rglob("*.xplane.pb")]


def test_c_examples():
    program, source, plugin = blocks("docs/c.md", "c")
    compiler = ["cc", "-Wall", "-Werror", f"-I{PACKAGE}/include", "-xc", "-", "-xnone"]
    run([*compiler, "-c", "-o", "source.o"], input=source)
    run([*compiler, "-shared", "-fPIC", "-o", "sensor.so"], input=plugin)
    run([*compiler, PACKAGE / "libsidetrace.so.0", f"-Wl,-rpath,{PACKAGE}"], input=program)
    run(["./a.out"], env={"SIDETRACE_PLUGINS": str(Path("sensor.so").absolute())})
    report = load("t.json").report
    assert (report["outcome"], report["events"]) == ("complete", 3)
    assert "sensor" in str(report["sources"])


def make_the_files_that_examples_read():
    cli("capture", "--steps", "10", "-o", "t.json.partial.sidetrace")
    names = ["before.json", "after.json", "before/t.json", "after/t.json", "t.json.gz"]
    for name in [*names, "traces/t.json", "t.pt.trace.json.gz"]:
        cli("convert", "t.json.partial.sidetrace", "-o", name)
    example = "import sidetrace as s\nc = s.capture(steps=10, output='huge.json.gz')\n"
    run([sys.executable, "-c", example + "for _ in range(12): s.step()\nc.wait()"])
    Path("kineto.conf").write_text("ACTIVITY_TYPES=user_annotation\n")


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if commands(page)])
def test_commands(page, spawn):
    """One small job stands in for each program, and this machine for each node."""

    def start_job(*options):
        job = spawn(SIDETRACE, *options, "--", *script(stepping_job))
        wait_until(lambda: any((each["step"] or 0) > 10 for each in cli_json("ls", status=None)))
        return job

    job = start_job("run")
    make_the_files_that_examples_read()
    address = f"127.0.0.1:{free_port()}"
    for line in commands(page):
        line = re.sub(r"0\.0\.0\.0:9012|'node\[01-16]'", address, line)
        line = line.replace("--step-on train_step", "--step-on work")
        words = shlex.split(line, comments=True)[1:]
        if words[0] == "run":
            finish(job)
            job = start_job(*words[: words.index("--")])
        else:
            if words[0] == "capture":
                shutil.rmtree("traces" if "traces/" in words else "ranks", ignore_errors=True)
            path = {"PATH": f"{Path(SIDETRACE).parent}:{os.environ['PATH']}"}
            run(["sh", "-c", line], env=path)


def test_links_lead_to_files_and_headings():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / file if file else ROOT / page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page, file, anchor))
    assert broken == []
