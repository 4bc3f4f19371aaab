"""Real JAX and torch_xla loops, each in a network namespace of its own."""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from jobs import run, script

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
TORCH_XLA = os.environ.get("TORCH_XLA_ENVIRONMENT")
ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "PJRT_DEVICE": "CPU",
    "LD_LIBRARY_PATH": f"{sys.base_prefix}/lib",  # torch_xla links libpython
}

needs_torch_xla = pytest.mark.skipif(not TORCH_XLA, reason="torch_xla is in make test-matrix only")


def isolated(function, *arguments, options=()):
    """The command line of a function under `sidetrace run`, or without it if `options` is None."""
    if run([*ISOLATED, "true"], status=None).returncode != 0:
        pytest.skip("this user may not make network namespaces, or `ip` is missing")
    python, *rest = script(function, *arguments)
    programs = Path(TORCH_XLA, "bin") if "torch_xla" in function.__name__ else Path(python).parent
    launcher = [] if options is None else [programs / "sidetrace", "run", *options, "--"]
    return [*ISOLATED, *launcher, programs / "python", *rest]


def hlo_counts(events):
    """Of the events that xspaces.read gives."""
    return Counter(
        (event["stats"]["hlo_module"], event["name"])
        for event in events
        if "hlo_op" in event["stats"]
    )


def jax_loop(mode, steps=None):
    """Knows nothing of sidetrace. It trains until its standard input ends, and gives its losses."""
    import contextlib
    import itertools
    import select
    import sys
    import time

    import jax
    import jax.numpy as jnp

    def train_step(weights, batch):
        def loss_of(weights):
            return jnp.mean(jnp.tanh(jnp.tanh(batch @ weights[0]) @ weights[1]) ** 2)

        loss, gradients = jax.value_and_grad(loss_of)(weights)
        return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)], loss

    @jax.jit
    def augment(batch):
        return batch * 2

    train_step = jax.jit(train_step, donate_argnums=0)
    weights = [jnp.eye(400) / 2, jnp.eye(400) / 3]
    data = jnp.linspace(0, 1, 400 * 400).reshape(400, 400)
    losses = []
    for step in range(steps) if steps else itertools.count():
        if mode == "own" and step == 5:
            jax.block_until_ready(losses)
            jax.profiler.start_trace("own")
        is_annotated = mode == "annotated"
        annotate = jax.profiler.StepTraceAnnotation if is_annotated else None
        with annotate("train", step_num=1000 + step) if annotate else contextlib.nullcontext():
            batch = data[: 100 + step] if mode == "recompile" else data
            with jax.profiler.TraceAnnotation("inputs"):
                batch = augment(augment(batch))
            weights, loss = train_step(weights, batch)  # compiles
        losses.append(loss)
        if mode == "float":
            float(loss)  # waits
        if mode == "block":
            loss.block_until_ready()  # blocks
        if mode == "late" and step > 1:
            float(losses[-3])
            time.sleep(0.003)
        if mode == "sleep":
            time.sleep(0.2)  # sleeps
        if mode == "own" and step == 7:
            jax.block_until_ready(losses)
            jax.profiler.stop_trace()
        if step == 3:
            print("ready", flush=True)
        if not steps and select.select([sys.stdin], [], [], 0)[0]:
            break
    return [float(loss).hex() for loss in losses]


def torch_xla_loop(mode, steps=None):
    """The same."""
    import contextlib
    import itertools
    import select
    import sys
    import time

    import torch
    import torch_xla
    import torch_xla.debug.profiler as xp

    torch.manual_seed(0)
    layers = [torch.nn.Linear(400, 400), torch.nn.Tanh(), torch.nn.Linear(400, 400)]
    model = torch.nn.Sequential(*layers).to(torch_xla.device())
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    data = torch.rand(800, 400).to(torch_xla.device())
    server = xp.start_server(9012) if mode == "server" else None
    losses = []
    for step in range(steps) if steps else itertools.count():
        if mode == "own" and step == 5:
            losses[-1].item()
            xp.start_trace("own")
        annotate = xp.StepTrace if mode == "annotated" else None
        with annotate("train", step_num=1000 + step) if annotate else contextlib.nullcontext():
            with xp.Trace("inputs"):
                batch = data[: 100 + step] if mode == "recompile" else data * 2
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
        torch_xla.sync()  # compiles
        losses.append(loss.detach())
        if mode == "float":
            loss.item()  # waits
        if mode == "sleep":
            time.sleep(0.2)  # sleeps
        if mode == "own" and step == 7:
            losses[-1].item()
            xp.stop_trace()
        if step == 3:
            print("ready", flush=True)
        if not steps and select.select([sys.stdin], [], [], 0)[0]:
            break
    del server
    return [loss.item().hex() for loss in losses]


def obedient_jax():
    """Runs each line of its standard input, and answers with `result`."""
    import json
    import sys

    import jax
    import numpy

    import sidetrace

    @jax.jit
    def train_step(state):
        return jax.numpy.tanh(state @ state)

    def work(steps):
        for _ in range(steps):
            train_step(numpy.eye(50, dtype="float32")).block_until_ready()

    def begin(**request):
        names["capture"] = sidetrace.capture(output="t.json", **request)
        names["capture"].wait_for("collect")

    def end():
        names["capture"].stop()
        names["result"] = names["capture"].wait()

    names = {"jax": jax, "sidetrace": sidetrace, "work": work, "begin": begin, "end": end}
    names |= {"start_own": jax.profiler.start_trace, "stop_own": jax.profiler.stop_trace}
    for line in sys.stdin:
        exec(line, names)
        print(json.dumps(names.pop("result", None)), flush=True)


def obedient_torch_xla():
    """The same."""
    import json
    import sys

    import torch
    import torch_xla
    import torch_xla.debug.profiler as xp

    import sidetrace

    def work(steps):
        for _ in range(steps):
            state = torch.ones(50, 50).to(torch_xla.device())
            state = torch.tanh(state @ state)
            torch_xla.sync()
            state.cpu()  # on a CPU, sync waits only for the launch

    def begin(**request):
        names["capture"] = sidetrace.capture(output="t.json", **request)
        names["capture"].wait_for("collect")

    def end():
        names["capture"].stop()
        names["result"] = names["capture"].wait()

    names = {"xp": xp, "sidetrace": sidetrace, "work": work, "begin": begin, "end": end}
    names |= {"start_own": xp.start_trace, "stop_own": xp.stop_trace}
    for line in sys.stdin:
        exec(line, names)
        print(json.dumps(names.pop("result", None)), flush=True)
