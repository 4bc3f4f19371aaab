"""A pytest plug-in for pytorch_suite.py: writes down what became of each of PyTorch's tests."""

import functools
import json
import os
from pathlib import Path

import pytest
import torch

_results: dict[str, dict[str, object]] = {}
_running: dict[str, object] = {}


def pytest_configure() -> None:
    """Notes whose profiler each test makes. An argument that sidetrace refuses leaves none."""
    initialise = torch.profiler.profile.__init__

    @functools.wraps(initialise)
    def watched(*args: object, **kwargs: object) -> None:
        _running["profiler"] = type(args[0]).__module__
        initialise(*args, **kwargs)

    torch.profiler.profile.__init__ = watched


def pytest_runtest_logstart() -> None:
    _running.clear()
    _running.update(profiler="", outcome="passed", error="")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if not report.passed and _running["outcome"] != "failed":
        _running.update(outcome=report.outcome, error=report.longreprtext)


def pytest_runtest_logfinish(nodeid: str) -> None:
    _results[nodeid] = dict(_running)
    Path(os.environ["SUITE_RESULTS"]).write_text(json.dumps(_results))
