"""The trial of `make test-gpu`: each scenario in a process of its own, and a line for each.

It needs only PyTorch and an installed sidetrace. On NVIDIA's GPUs it also writes an archive of all
that passed between sidetrace and CUPTI, which `make test` can replay without a device.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parent / "python"))

import checks  # noqa: E402
import recording  # noqa: E402

# With time to spare for the archive, the whole takes less than eight minutes.
LAST_JOB_ENDS_SECONDS = 430
TIMEOUTS = {"compiled": 100, "soak": 70, "busy_soak": 70}
USUAL_TIMEOUT = 40
UNRECORDED = ("costs", "busy_soak", "profiler_range", "two_ranks", "jax_steps")
VARIANTS = {
    "": {},
    "detached": {"SIDETRACE_CUPTI_DETACH": "1"},
    "everything": {"TRIAL_EVERYTHING": "1"},
    "oracle": {"TRIAL_ORACLE": "1"},
}


class Scenario(NamedTuple):
    """A job is the name of a function in scenarios.py, and perhaps a dot and a variant."""

    title: str
    check: object
    jobs: str
    needs_nvidia: bool = False
    needs_device: bool = False  # its job is a script of that name, which the fakes cannot serve


SCENARIOS = [
    Scenario("1 eager training", checks.eager, "eager eager.oracle"),
    Scenario("2 torch.compile", checks.compiled, "compiled compiled.oracle"),
    Scenario("3 an earlier graph", checks.earlier_graph, "earlier_graph earlier_graph.oracle"),
    Scenario(
        "3 the same, detaching",
        checks.earlier_graph_detached,
        "earlier_graph.detached earlier_graph.oracle",
        needs_nvidia=True,
    ),
    Scenario("4 a graph in the window", checks.graph_in_window, "graph_in_window.detached"),
    Scenario("5 NCCL", checks.nccl, "nccl"),
    Scenario("6 toggles and long work", checks.toggles_and_long_work, "toggles_and_long_work"),
    Scenario("7 a tiny buffer", checks.tiny_buffer, "tiny_buffer"),
    Scenario("8 captures beside polls", checks.soak, "soak"),
    Scenario("8 the same, detaching", checks.soak_detached, "soak.detached", needs_nvidia=True),
    Scenario("8 captures beside launches", checks.busy_soak, "busy_soak"),
    Scenario("9 torch.profiler after", checks.torch_profiler_after, "torch_profiler_after"),
    Scenario("9 torch.profiler before", checks.torch_profiler_before, "torch_profiler_before"),
    Scenario("cost of sidetrace", checks.costs, "costs"),
    Scenario("cost, detaching", checks.costs_detached, "costs.detached", needs_nvidia=True),
    Scenario("cost of torch.profiler", checks.costs_of_torch_profiler, "costs.oracle"),
    Scenario("memory", checks.memory, "memory"),
    Scenario("cudaProfilerStart", checks.profiler_range, "profiler_range", needs_nvidia=True),
    Scenario("two ranks", checks.two_ranks, "two_ranks", needs_device=True),
    Scenario("JAX", checks.jax, "jax_steps", needs_device=True),
    *(
        Scenario(f"{number} with all calls", checks.missed_launches, f"{job}.everything", True)
        for number, job in enumerate(("eager", "compiled", "earlier_graph"), 1)
    ),
]


class Trial:
    def __init__(self, options, is_nvidia):
        self.options, self.is_nvidia = options, is_nvidia
        self.problems = {}  # of each job that has run: a sentence, or None

    def environment(self, name, variant, timeout):
        env = os.environ | VARIANTS[variant] | {"TRIAL_TIMEOUT": str(timeout)}
        env |= {"NCCL_SOCKET_IFNAME": "lo", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        env |= {"TORCHINDUCTOR_CACHE_DIR": str(self.options.directory / "inductor")}
        env |= {"PYTHONPYCACHEPREFIX": str(self.options.directory / "bytecode")}  # if read-only
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        env.pop("NVTX_INJECTION64_PATH", None)
        if self.is_nvidia and variant != "oracle" and name not in UNRECORDED:
            env |= {"SIDETRACE_CUPTI": str(self.options.recorder), "TRIAL_LOG": "cupti.jsonl"}
        return env

    def run_job(self, job):
        """Returns what went wrong, or None."""
        name, _, variant = job.partition(".")
        left = self.options.began + LAST_JOB_ENDS_SECONDS - time.time()
        timeout = min(TIMEOUTS.get(name, USUAL_TIMEOUT) * self.options.patience, left)
        command = [sys.executable, HERE / "scenarios.py", self.options.device, name]
        if (HERE / f"{name}.py").exists():
            command[1:] = HERE / f"{name}.py", self.options.command
        elif name == "profiler_range":
            command[:0] = self.options.command, "run", "--cuda-profiler-output", "ranges", "--"
        elif name == "memory":
            command[:0] = self.options.command, "run", "--flight-memory", "--"
        directory = self.options.directory / job
        directory.mkdir()
        if timeout < 2:
            return f"no time was left for {job}"
        with (directory / "output.txt").open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=self.environment(name, variant, timeout),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            status = process.wait(timeout)
            problem = f"{job} exited with {status}" if status != 0 else None
        except subprocess.TimeoutExpired:
            problem = f"{job} did not end in {timeout:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        last_lines = (directory / "output.txt").read_text(errors="replace").splitlines()[-15:]
        return problem and "\n        ".join([problem, *last_lines])

    def judge(self, scenario):
        """Returns a word, and what was seen."""
        if scenario.needs_nvidia and not self.is_nvidia:
            return "skipped", "it is about CUPTI or the CUDA runtime"
        if scenario.needs_device and self.options.device != "device":
            return "skipped", "the fakes cannot stand in"
        jobs = scenario.jobs.split()
        for job in jobs:
            if job not in self.problems:
                self.problems[job] = self.run_job(job)
            if self.problems[job]:
                return "FAILED", self.problems[job]
        try:
            return "ok", scenario.check(*(self.options.directory / job for job in jobs))
        except Exception as error:
            return "FAILED", f"{type(error).__name__}: {error}"[:1000]

    def write_archive(self, lines):
        paths = sorted(self.options.directory.glob("*/cupti.jsonl"))
        logs = {path.parent.name: path.read_bytes() for path in paths}
        archive = self.options.archive
        left_out = recording.write_archive(archive, logs, "".join(f"{line}\n" for line in lines))
        size = archive.stat().st_size / 2**20
        print(f"{archive}: {len(logs) - len(left_out)} logs in {size:.1f} MiB")
        if left_out:
            print("too large, and left out:", *left_out)

    def write_jobs(self):
        """What the checks read, so that they can be run again on another machine."""
        archive = self.options.archive.with_name("trial-jobs.tar.xz")
        with tarfile.open(archive, "w:xz", preset=2) as packed:
            for job in self.problems:
                packed.add(
                    self.options.directory / job,
                    job,
                    filter=lambda member: None if member.name.endswith(".jsonl") else member,
                )
        print(f"{archive}: traces and output in {archive.stat().st_size / 2**20:.1f} MiB")


def read_options():
    parser = argparse.ArgumentParser(description=__doc__)

    def path(text):
        return Path(text).absolute()

    parser.add_argument("--command", type=path, required=True, help="the sidetrace command")
    parser.add_argument("--recorder", type=path, required=True, help="built cupti_recorder.c")
    parser.add_argument("--directory", type=path, required=True, help="for the jobs; it is emptied")
    parser.add_argument("--archive", type=path, required=True)
    parser.add_argument("--began", type=float, default=time.time(), help="as a Unix time")
    parser.add_argument("--device", default="device", help="a module like device.py")
    parser.add_argument("--patience", type=float, default=1, help="a factor for the timeouts")
    parser.add_argument("only", nargs="*", help="how the titles of the scenarios to run begin")
    return parser.parse_args()


def main():
    options = read_options()
    program = f"import {options.device} as module; print(module.Device.describe() or '', end='')"
    description = subprocess.check_output(
        [sys.executable, "-c", program], cwd=HERE, text=True, timeout=120
    )
    if not description:
        return "make test-gpu needs a GPU that PyTorch can use, and there is none"
    chosen = [each for each in SCENARIOS if each.title.startswith(tuple(options.only or [""]))]
    if not chosen:
        return f"no scenario's title begins with {' or '.join(options.only)}"
    shutil.rmtree(options.directory, ignore_errors=True)
    options.directory.mkdir(parents=True)
    trial, lines, failures = Trial(options, "CUDA" in description), [description], 0
    print(description, flush=True)
    for scenario in chosen:
        began = time.monotonic()
        word, seen = trial.judge(scenario)
        failures += word == "FAILED"
        lines.append(f"{word:7} {time.monotonic() - began:3.0f} s  {scenario.title}: {seen}")
        print(lines[-1], flush=True)
    if trial.is_nvidia:
        trial.write_archive(lines)
    trial.write_jobs()
    print(f"{failures} of {len(chosen)} failed, in {time.time() - options.began:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as sockets:
        os.environ["SIDETRACE_DIR"] = sockets
        sys.exit(main())
