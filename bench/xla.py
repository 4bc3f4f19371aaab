"""The JAX training thread's longest pause as a large capture ends, beside jax.profiler's."""

import json
import os
import subprocess
import sys
import threading
import time

from reporting import SIDETRACE, Samples, judge, show

EVENTS = 500_000
ROUNDS = 3


def train(profiler: str, steps: int) -> dict[str, float]:
    """Profiles that many steps, and goes on stepping until the file is whole."""
    import glob

    import jax

    import sidetrace

    @jax.jit
    def train_step(state: jax.Array) -> jax.Array:
        for _ in range(20):
            state = jax.numpy.tanh(state @ state)
        return state

    state = jax.numpy.eye(16)
    longest, last = 0.0, time.perf_counter()

    def step() -> None:
        nonlocal longest, last
        train_step(state).block_until_ready()
        now = time.perf_counter()
        longest, last = max(longest, now - last), now

    for _ in range(10):
        step()
    if profiler == "jax":
        options = jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        jax.profiler.start_trace("logs", profiler_options=options)
    elif profiler == "sidetrace":
        capture = sidetrace.capture(output="t.xplane.pb")
        capture.wait_for("collect")
    for _ in range(steps):
        step()
    longest = 0.0
    began = time.perf_counter()
    if profiler == "jax":
        jax.profiler.stop_trace()  # type: ignore[no-untyped-call]
        step()
        (path,) = glob.glob("logs/**/*.xplane.pb", recursive=True)
    elif profiler == "sidetrace":
        capture.stop()
        waiter = threading.Thread(target=capture.wait)
        waiter.start()
        while waiter.is_alive():
            step()
        path = "t.xplane.pb"
    else:
        while time.perf_counter() < began + 2:
            step()
        return {"pause": longest}
    figures = {"pause": longest, "written": time.perf_counter() - began}
    planes = jax.profiler.ProfileData.from_file(path).planes
    events = sum(1 for plane in planes for line in plane.lines for _ in line.events)
    os.remove(path)
    return figures | {"events": events}


def job(profiler: str, steps: int) -> dict[str, float]:
    command = [SIDETRACE, "run", "--", sys.executable, __file__, profiler, str(steps)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    figures: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return figures


def measure() -> bool:
    steps = round(EVENTS / (job("jax", 100)["events"] / 100))
    names = {"jax.profiler.stop_trace": "jax", "sidetrace": "sidetrace", "no profiler": "none"}
    samples: dict[str, Samples] = {name: {} for name in names}
    for _ in range(ROUNDS):
        for name, profiler in names.items():
            for key, value in job(profiler, steps).items():
                samples[name].setdefault(key, []).append(value)
    profilers = list(names)[:2]
    print("Events of a JAX job")
    events = [show(name, samples[name]["events"], 1e-3, "thousand") for name in profilers]
    print("Until the file is whole")
    for name in profilers:
        show(name, samples[name]["written"], 1, "s")
    print("Its training thread's longest pause from the window's end until then")
    theirs, ours, _ = (show(name, samples[name]["pause"], 1e3, "ms") for name in names)
    return judge(
        f"at least 20 times shorter ({theirs / ours:.0f}), with no fewer events",
        theirs >= 20 * ours and events[1] >= 0.99 * events[0],
    )


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1], int(sys.argv[2]))))
