"""Python calls around PyTorch, with torch.profiler as the oracle."""

import re
from collections import Counter

import pytest

from jobs import run, script
from traces import Trace, end, load, start

pytestmark = pytest.mark.usefixtures("_addon")


def profiled_twice():
    import torch

    import sidetrace

    nn = torch.nn
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch = torch.ones(2, 4)

    def compared():
        with torch.profiler.record_function("forward"):
            loss = model(batch).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def train(steps):
        for _ in range(steps):
            compared()

    train(2)
    with sidetrace.record(output="ours.json", stacks=True) as capture:
        train(3)
    capture.wait()
    with torch.profiler.profile(with_stack=True) as profile:
        train(3)
    profile.export_chrome_trace("theirs.json")


def calls_in_training(trace):
    calls = trace.spans(category="python_function")
    (train,) = (span for span in calls if span["name"].endswith("): train"))
    inside = (span["name"] for span in calls if start(train) < start(span) < end(train))
    # torch.profiler names a method after the first object that it saw it called on.
    return Counter(re.sub(r" of (Parameter|Tensor) | at 0x\w+", "", name) for name in inside)


def test_names_and_counts_are_those_of_torch_profiler():
    run(script(profiled_twice))
    ours = load("ours.json")
    counts = calls_in_training(ours)
    assert counts == calls_in_training(Trace("theirs.json"))
    assert counts["nn.Module: Linear_0"] == counts["nn.Module: Linear_1"] == 3
    others = [span for span in ours.spans() if span["cat"] != "python_function"]
    assert {span["tid"] for span in others} == {ours.report["pid"]}
