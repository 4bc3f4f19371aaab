"""The output that the manual shows is what the commands print.

A block that opens with ```console slow-step belongs to the scenario `slow_step`, a generator
function in a module manual_*.py. It takes fixtures by name, sets things up in the test's
directory, and yields once. Each `$` line of its blocks then runs in a shell, in page order.

- A bare `yield` asks for an exact comparison. With `yield {"live": True}`, numbers, their units
  and white space may differ, except the line numbers of the examples.
- A yielded "before" is called with each command line before it runs, to wait for a condition.
- A line that is only `...` stands for any lines, or none. A command that ends in `&` runs in the
  background, and its output goes to job.log.
- The test's directory reads as /home/me, and the host's name as node1. It holds `examples`.
"""

import importlib
import inspect
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from jobs import ROOT, SIDETRACE, run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    (name.strip(), text)
    for page in PAGES
    for name, text in re.findall(r"^```console(.*?)\n(.*?)^```", page.read_text(), re.M | re.S)
]
SCENARIOS = {
    name.replace("_", "-"): function
    for path in Path(__file__).parent.glob("manual_*.py")
    for name, function in vars(importlib.import_module(path.stem)).items()
    if inspect.isgeneratorfunction(function) and function.__module__ == path.stem
}
EXAMPLES = "|".join(re.escape(path.name) for path in ROOT.glob("examples/*.py"))
NUMBER = r"[-+]?\d+(?:[.,]\d+)*(?: ?(?:[nuµm]?s|min|h|[kKMGT]?i?B|bytes)\b)?"


def masked(text):
    text = re.sub(rf"(\b(?:{EXAMPLES}):\d+)|{NUMBER}", lambda found: found[1] or "#", text)
    return "".join(f"{word}\n" for word in text.split())


def trimmed(text):
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


def matches(shown, printed, normalize):
    parts = (re.escape(normalize(part)) for part in re.split(r"^\.\.\.\n", shown, flags=re.M))
    return bool(re.fullmatch(r"(?:.*\n)*?".join(parts), normalize(printed)))


def commands_of(name):
    """Each command line of the scenario, with the output that is shown for it."""
    text = "".join(block for scenario, block in BLOCKS if scenario == name)
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M)


def output_of(line, spawn):
    if re.search(r"&\s*(#.*)?$", line):
        with open("job.log", "a") as log:
            spawn("bash", "-c", f"{line}\nwait", stdout=log, stderr=log)
        return ""
    printed = run(["bash", "-c", line], status=None, stderr=subprocess.STDOUT).stdout
    printed = printed.replace(str(Path.cwd()), "/home/me")
    return re.sub(rf"\b{re.escape(socket.gethostname())}\b", "node1", printed)


@pytest.mark.parametrize("name", sorted({name for name, _ in BLOCKS} | set(SCENARIOS)))
def test_output(name, request, spawn, monkeypatch):
    assert name in SCENARIOS, "a console block names no known scenario"
    assert commands_of(name), "no page shows this scenario"
    monkeypatch.setenv("PATH", f"{Path(SIDETRACE).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("COLUMNS", raising=False)
    Path("examples").symlink_to(ROOT / "examples")
    fixtures = map(request.getfixturevalue, inspect.signature(SCENARIOS[name]).parameters)
    scenario = SCENARIOS[name](*fixtures)
    options = next(scenario) or {}
    wrong = []
    for line, shown in commands_of(name):
        if "before" in options:
            options["before"](line)
        printed = output_of(line, spawn)
        if not matches(shown, printed, masked if options.get("live") else trimmed):
            wrong.append(f"$ {line}\n{printed}")
    if wrong:
        pytest.fail("The manual shows something else than:\n" + "".join(wrong), pytrace=False)
    next(scenario, None)


@pytest.mark.parametrize(
    ("shown", "is_live", "is_match"),
    [
        ("Step: 9 ms\ntrain.py:37 in f\nend\n", False, True),
        ("...\ntrain.py:37 in f\n...\n", False, True),
        ("...\npy:37 in f\n...\n", False, False),
        ("Step: 9 ms\n", False, False),
        ("Step: 8 ms\n...\n", False, False),
        ("Step:  1.2 s train.py:37\nin f\n...\n", True, True),
        ("...\ntrain.py:38 in f\n...\n", True, False),
        ("...\ntrain.py:37 in g\n...\n", True, False),
    ],
)
def test_the_comparison(shown, is_live, is_match):
    printed = "Step: 9 ms\ntrain.py:37 in f\nend\n"
    assert matches(shown, printed, masked if is_live else trimmed) == is_match
