"""Runs jobs and the command as real processes."""

import importlib.metadata
import inspect
import json
import os
import socket
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SIDETRACE = str(Path(sysconfig.get_path("scripts"), "sidetrace"))
PACKAGE = Path(sysconfig.get_path("platlib"), "sidetrace")
PATIENCE = 120
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}


def in_own_network(*command):
    """For a framework that listens on every interface, or looks for a cloud's services."""
    if run(["unshare", "-rn", "true"], status=None).returncode:
        pytest.skip("this user may not make a network namespace")
    return ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]


def needs_pytorch(release, why):
    """A mark for tests, which does not import PyTorch."""
    found = importlib.metadata.version("torch").split(".")[:2]
    is_older = list(map(int, found)) < list(map(int, release.split(".")))
    return pytest.mark.skipif(is_older, reason=f"{why} before PyTorch {release}")


def wait_until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return value


def run(command, status=0, env=None, **options):
    words = list(map(str, command))
    options = PIPES | {"timeout": PATIENCE} | options
    result = subprocess.run(words, env=os.environ | (env or {}), **options)
    assert status in (None, result.returncode), (result.returncode, result.stdout, result.stderr)
    return result


def cli(*arguments, **options):
    return run([SIDETRACE, *arguments], **options)


def nvtx_headers():
    """The directory of NVIDIA's headers, which come with PyTorch's packages."""
    found = (each for entry in sys.path for each in Path(entry).glob("nvidia/*/include/nvtx3"))
    return next(found).parent


def copies_in(process):
    """The files that it has mapped as the library."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    return {Path(line.split(maxsplit=5)[5]) for line in lines if "/libsidetrace.so" in line}


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def cli_json(*arguments, **options):
    return json_lines(cli(*arguments, "--json", **options).stdout)


def script(function, *arguments):
    """The command line of a program whose whole text is the function, which imports what it needs.

    The program prints the function's result as JSON, unless that is None.
    """
    path = Path(f"{function.__name__}.py").absolute()
    ending = f"""
if __name__ == "__main__":
    import json, sys
    result = {function.__name__}(*json.loads(sys.argv[1]))
    if result is not None:
        print(json.dumps(result))
"""
    text = textwrap.dedent(inspect.getsource(function)) + ending
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return [sys.executable, str(path), json.dumps(arguments)]


def result_of(function, *arguments, **options):
    return json.loads(run(script(function, *arguments), **options).stdout.splitlines()[-1])


def stepping_job(spans_per_step=2, is_stepping=True):
    """Runs until its standard input ends."""
    import select
    import sys

    import sidetrace

    while not select.select([sys.stdin], [], [], 0.002)[0]:
        for _ in range(spans_per_step):
            with sidetrace.span("work"):
                pass
        if is_stepping:
            sidetrace.step()


def status_of(process):
    """The process's status, or an empty one while it cannot be reached."""
    lines = json_lines(cli("status", "--pid", process.pid, "--json", status=None).stdout)
    return lines[0] if lines else {}


def wait_for_events(process, events=1):
    def has_events():
        status = status_of(process)
        return status.get("stage") == "collect" and status["capture"]["events"] >= events and status

    return wait_until(has_events)["capture"]


def final_report(process):
    return wait_until(lambda: (s := status_of(process)).get("stage") == "idle" and s["capture"])


def finish(process, status=0):
    """Ends its standard input, waits for it, and returns its output and errors."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, (process.returncode, output, errors)
    return output, errors


def report_from(client, status):
    """The report of a `capture --json` that is running."""
    return json.loads(finish(client, status)[0])


def tell(process, line):
    """Sends a line to a job, and returns its answer as JSON."""
    process.stdin.write(f"{line}\n")
    process.stdin.flush()
    while (answer := process.stdout.readline()).startswith("[Gloo]"):  # PyTorch 2.9 greets there
        pass
    return json.loads(answer)


def obedient_job():
    """Runs each line of its standard input, and answers with `result`."""
    import json
    import os
    import sys
    import time

    import sidetrace

    def work(steps, spans_per_step=10):
        for _ in range(steps):
            for _ in range(spans_per_step):
                with sidetrace.span("work"):
                    pass
            sidetrace.step()

    def memory(key="VmHWM"):
        with open("/proc/self/status") as status:
            return 1024 * next(int(line.split()[1]) for line in status if line.startswith(key))

    def begin(**request):
        names["capture"] = sidetrace.capture(**request)
        names["capture"].wait_for("collect")

    names = {"os": os, "sys": sys, "time": time, "sidetrace": sidetrace}
    names |= {"work": work, "memory": memory, "begin": begin}
    for line in sys.stdin:
        exec(line, names)
        print(json.dumps(names.pop("result", None)), flush=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
