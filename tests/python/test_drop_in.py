"""sidetrace.torch, with torch.profiler as the oracle. One job runs drop_in_job.py for all tests."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs import run
from traces import load

JOB = Path(__file__).with_name("drop_in_job.py")


@pytest.fixture(scope="module")
def ran(tmp_path_factory, _addon):
    directory = tmp_path_factory.mktemp("drop_in")
    (directory / "tmp").mkdir()
    env = {"SIDETRACE_DIR": str(tmp_path_factory.mktemp("d")), "TMPDIR": str(directory / "tmp")}
    return directory, run([sys.executable, JOB], cwd=directory, env=env)


def checks():
    lines = JOB.read_text().splitlines()
    return [line[len("def ") : line.index("(")] for line in lines if line.startswith("def check_")]


@pytest.mark.parametrize("check", checks())
def test_in_the_job(ran, check):
    failure = json.loads((ran[0] / "failures.json").read_text())[check]
    assert failure is None, failure


def test_exit_waits_for_handlers_and_removes_journals(ran):
    directory, result = ran
    (written,) = (directory / "at_exit").iterdir()
    for path in (written, directory / "handled_at_exit.json"):
        assert load(path).counts("user_annotation") == Counter({"work 0": 1})
    assert not list((directory / "tmp").glob("sidetrace-*"))
    assert "sidetrace:" not in result.stderr
