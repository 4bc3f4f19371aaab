"""Which of several optimizers counts steps."""

import pytest

from jobs import run, script
from traces import load, start

pytestmark = pytest.mark.usefixtures("_addon")

# Each letter is a step of that optimizer, and a capital is one that counts. W wraps A.
ORDERS = {
    "a second phase": "AAAAAbBBBB",
    "a third phase": "AAAbBBBcCCC",
    "a first phase of one step": "A" + "b" * 8 + "BBB",
    "phases that alternate": "A" * 50 + "b" + "B" * 49 + "aAAA",
    "a GAN": "Ab" * 10,
    "a GAN whose critic is first": "AAAAAb" * 10,
    "a GAN whose generator is first": "Abbbbb" * 10,
    "a critic that takes twice as many steps once": "Abbbbb" * 2 + "A" + "b" * 10 + "Abbbbb",
    "a critic that joins later": "AAAAbBBBB" + "Abbbbb" * 10,
    "a critic with many steps": "A" + "b" * 8 + "B" * 12 + ("A" + "b" * 20) * 3,
    "a GAN whose generator retires": "Abbbbb" * 3 + "A" + "b" * 11 + "BBB",
    "a GAN as the second phase": "AAAbBBBBc" + "BBBBBc" * 10,
    "an optimizer for each parameter": "Abcdefghijklmnopqrstuv" * 3,
    "an optimizer that is wrapped later": "AAAwWWW",
}


def step_in_order(orders):
    import gc

    import torch

    import sidetrace

    class Wrapper(torch.optim.Optimizer):
        def step(self):
            optimizers["a"].step()

    weights = [torch.ones(1, requires_grad=True)]
    for name, order in orders.items():
        optimizers = {}
        gc.collect()
        for letter in set(order.lower()):
            optimizers[letter] = Wrapper(weights, {}) if letter == "w" else torch.optim.SGD(weights)
        with sidetrace.record(output=f"{name}.json"):
            for letter in order.lower():
                sidetrace.instant(letter)
                optimizers[letter].step()
            sidetrace.instant("end")


def counted(trace):
    """A step counted if the next instant lies in another of the trace's steps."""
    marks = sorted(trace.of_phase("i"), key=start)
    steps = [sum(start(step) <= start(mark) for step in trace.step_spans()) for mark in marks]
    return "".join(
        mark["name"].upper() if before != after else mark["name"]
        for mark, before, after in zip(marks, steps, steps[1:], strict=False)
    )


def test_steps_go_on_when_an_optimizer_retires_and_a_second_one_adds_none():
    run(script(step_in_order, ORDERS))
    assert {name: counted(load(f"{name}.json")) for name in ORDERS} == ORDERS
