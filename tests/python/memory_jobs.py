"""Jobs that hold memory in known ways. Each runs as a program of its own."""

import inspect


def line_of(function, mark):
    """The line that `jobs.script` gives the first one with that comment."""
    lines = inspect.getsource(function).splitlines()
    return 1 + next(at for at, line in enumerate(lines) if line.endswith(f"# {mark}"))


def transformer():
    import torch
    from torch import nn

    import sidetrace

    def build():
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        model = nn.TransformerEncoder(layer, 2)  # model
        return model, torch.optim.AdamW(model.parameters())

    def train(model, optimizer):
        for _ in range(5):
            optimizer.zero_grad()
            loss = model(torch.randn(16, 32, 64)).square().mean()  # forward
            loss.backward()  # backward
            optimizer.step()  # update

    with sidetrace.record(memory=True, output="whole.json"):
        train(*build())
    with torch.profiler.profile(profile_memory=True) as profile:
        train(*build())
    profile.export_chrome_trace("theirs.json")
    model, optimizer = build()
    train(model, optimizer)
    with sidetrace.record(memory=True, output="late.json") as capture:
        train(model, optimizer)
    capture.wait()
    state = [tensor for one in optimizer.state.values() for tensor in one.values()]
    return [sum(each.nbytes for each in tensors) for tensors in (model.parameters(), state)]


def habits():
    import collections
    import random

    import torch

    import sidetrace

    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
    optimizer = torch.optim.Adam(model.parameters())
    kept, queue, state = [], collections.deque(maxlen=20), {"cache": torch.empty(0), "sum": 0}
    state["resized"] = torch.empty(0)

    def append(step):
        kept.append(torch.zeros(100_000))  # append

    def concatenate(step):
        state["cache"] = torch.cat([state["cache"], torch.ones(100_000)])  # concatenate

    def graph(step):
        state["sum"] = state["sum"] + model(torch.ones(200, 64)).mean()  # graph

    def now_and_then(step):
        if step % 3 == 0:
            kept.append(torch.empty(300_000))  # now_and_then

    def resized(step):
        state["resized"].resize_(100_000 * (step + 1))  # resized

    def gradients(step):
        weight = torch.ones(100_000, requires_grad=True)
        optimizer.param_groups[0]["params"][4:] = [weight]
        optimizer.state.clear()
        (weight * 2).sum().backward()  # gradients
        kept.append(weight.grad)

    def uneven(step):
        more = torch.ones(100_000 + 60_000 * (-1) ** step)
        state["uneven"] = torch.cat([state.get("uneven", more), more])  # uneven

    def full_queue(step):
        queue.append(torch.zeros(100_000))

    def warming(step):
        if 20 <= step < 22:
            kept.append(torch.zeros(1_000_000))

    def random_sizes(step):
        state["batch"] = torch.zeros(random.Random(step).randrange(10_000, 1_000_000))

    def losses(step):
        kept.append(torch.ones(()))

    def train(habit, steps):
        for step in steps:
            optimizer.zero_grad()
            model(torch.ones(8, 64)).sum().backward()
            habit(step)
            optimizer.step()

    with sidetrace.record(memory=True, output="three_steps.json"):
        train(append, range(3))
    leaks = append, concatenate, graph, now_and_then, resized, uneven
    for habit in (*leaks, full_queue, warming, random_sizes, losses, gradients):
        train(habit, range(20))
        with sidetrace.record(memory=True, output=f"{habit.__name__}.json") as capture:
            train(habit, range(20, 32))
        outcome = capture.wait().outcome
    return outcome


def keeps_objects():
    import time

    import sidetrace

    kept = []
    with sidetrace.record(output="t.json") as capture:
        for _ in range(12):
            kept.append(b"x" * 6_000_000)
            time.sleep(0.06)  # the length of a step
            sidetrace.step()
    capture.wait()


def grows_older_tensors():
    import torch

    import sidetrace

    grown, target, source = torch.empty(0), torch.empty(0), torch.ones(1000)
    storage = torch.empty(8).untyped_storage()
    with sidetrace.record(memory=True, output="t.json") as capture:
        grown.resize_(2000)  # resize_
        torch.neg(source, out=target)  # out
        storage.resize_(12_000)  # storage
    capture.wait()


def dying(ending):
    import contextlib
    import os
    import resource
    import signal
    import sys

    import torch

    class Größe(torch.nn.Linear):
        def forward(self, batch):
            hidden = super().forward(batch).tanh()  # hidden
            if len(batch) > 100:
                torch.empty(2**60, dtype=torch.uint8)  # request
            return hidden

    model = Größe(256, 2048)  # model
    optimizer = torch.optim.AdamW(model.parameters())
    kept = []
    if ending == "killed":
        with contextlib.suppress(RuntimeError):
            torch.empty(2**60, dtype=torch.uint8)
    for _ in range(0 if ending == "first step" else 30):
        optimizer.zero_grad()
        model(torch.ones(8, 256)).sum().backward()
        optimizer.step()
        if ending == "killed":
            kept.append(torch.zeros(250_000))  # leak
        if ending == "queue":
            kept = [*kept[-19:], torch.zeros(250_000)]
    if ending == "address space":
        with open("/proc/self/statm") as file:
            limit = int(file.read().split()[0]) * resource.getpagesize() + 10**8
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        while True:
            kept.append(torch.ones(250_000))  # until the limit
    if ending in ("killed", "queue"):
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "many blocks":
        kept += [torch.empty(1) for _ in range(300_000)]
        del kept[::3]
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "grows":
        while sys.stdin.readline():
            kept.append(torch.ones(50_000_000))  # grows
            print(flush=True)
        return
    try:
        model(torch.ones(4000, 256))
    except RuntimeError:
        if ending != "caught":
            raise
