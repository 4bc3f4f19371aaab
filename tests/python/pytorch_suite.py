"""Runs PyTorch's test/profiler with and without `--replace-torch-profiler`.

Usage: pytorch_suite.py DIRECTORY, with PyTorch, pytest and `sidetrace` at hand. The tests that
count use torch.profiler.profile and pass as they are. Of those, exactly the ones that the manual
lists must fail with the replacement.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "testing.md"
SOURCE = "pool/main/p/pytorch/pytorch_2.6.0+dfsg.orig.tar.xz"  # Debian 13's
SHA256 = "099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff"
# The first compiles an extension for tests that need a GPU. The second makes no profiler.
SLOW_FILES = ["test_cpp_thread.py", "test_kineto.py"]
WITHOUT_NETWORK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
TIMEOUT_SECONDS = 600

Results = dict[str, dict[str, str]]


class Unavailable(Exception):
    """Something that this machine lacks."""


def output_of(purpose: str, *command: str | Path) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"cannot {purpose}: {error}") from None
    if result.returncode != 0:
        raise Unavailable(f"cannot {purpose}: {' '.join(result.stderr.split())}")
    return result.stdout


def fetch_tests(directory: Path) -> Path:
    tests = directory / f"tests-{SHA256[:8]}"
    if tests.exists():
        return tests
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = output_of("find a Debian mirror", *query).split()
    if not mirrors:
        raise Unavailable("apt knows no Debian mirror; on Debian, run `apt-get update`")
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        archive = Path(scratch, "source.tar.xz")
        download = ["download-file", mirrors[0] + SOURCE, archive, f"SHA256:{SHA256}"]
        output_of("download the source package", "/usr/lib/apt/apt-helper", *download)
        members = ["--strip-components=2", "--wildcards", "*/test/profiler/*"]
        output_of("unpack the source package", "tar", "-xf", archive, "-C", scratch, *members)
        Path(scratch, "profiler", "pytest.ini").touch()  # or sidetrace's own settings would apply
        Path(scratch, "profiler").rename(tests)
    return tests


def run_tests(tests: Path, log: Path, launcher: list[str], selection: list[str]) -> Results:
    pytest = [sys.executable, "-m", "pytest", "-p", "pytorch_suite_plugin", "--tb=short"]
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as output:
        results = Path(scratch, "results.json")
        paths = [str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH")]
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "SUITE_RESULTS": str(results),
            "SIDETRACE_DIR": str(Path(scratch, "sockets")),
            "TMPDIR": scratch,
            "OMP_NUM_THREADS": "1",
        }
        status = subprocess.run(
            [*WITHOUT_NETWORK, *launcher, *pytest, *selection],
            cwd=tests,
            env=os.environ | variables,
            stdout=output,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT_SECONDS,
        ).returncode
        if status not in (0, 1) or not results.exists():
            sys.exit(f"pytest ended with status {status}; see {log}")
        return json.loads(results.read_text())


def expand(pattern: str) -> list[str]:
    """As a shell expands braces."""
    found = re.fullmatch(r"(.*?)\{(.*?)}(.*)", pattern)
    if not found:
        return [pattern]
    head, choices, tail = found.groups()
    return [name for each in choices.split(",") for name in expand(head + each.strip() + tail)]


def listed_tests() -> set[str]:
    section = MANUAL.read_text().partition("\n## PyTorch's own tests\n")[2].partition("\n## ")[0]
    rows = "\n".join(line for line in section.splitlines() if line.startswith("|"))
    return {name for pattern in re.findall(r"`(test_[^`]*)`", rows) for name in expand(pattern)}


def name_of(test: str) -> str:
    return test.rpartition("::")[2]


def find_problems(plain: Results, replaced: Results, counted: list[str]) -> list[str]:
    listed = listed_tests()
    known = {name_of(test) for test, result in plain.items() if result["profiler"]}
    problems = [f"{name} is listed, but is no test of the profiler" for name in listed - known]
    for test in counted:
        result = replaced.get(test)
        if not result:
            problems.append(f"{test} did not run")
        elif result["outcome"] == "passed" and name_of(test) in listed:
            problems.append(f"{test} is listed, but passes")
        elif result["outcome"] != "passed" and name_of(test) not in listed:
            problems.append(f"{test} {result['outcome']}, and is not listed:\n{result['error']}")
    return sorted(problems)


def main(directory: Path) -> int:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        output_of("make a network namespace", *WITHOUT_NETWORK, "true")
        tests = fetch_tests(directory)
    except Unavailable as error:
        print(f"SKIPPED: PyTorch's own tests: {error}")
        return 0
    ignored = [f"--ignore={name}" for name in SLOW_FILES]
    plain = run_tests(tests, directory / "plain.log", [], ignored)
    counted = [
        test
        for test, result in plain.items()
        if result["profiler"] and result["outcome"] == "passed"
    ]
    if not counted:
        sys.exit(f"no test of the profiler passes as it is; see {directory / 'plain.log'}")
    launcher = ["sidetrace", "run", "--replace-torch-profiler", "--"]
    replaced = run_tests(tests, directory / "replaced.log", launcher, counted)
    passed = [result for result in replaced.values() if result["outcome"] == "passed"]
    left_alone = sum(not result["profiler"].startswith("sidetrace") for result in passed)
    print(f"{len(passed)} of {len(counted)} pass, {left_alone} of them on PyTorch's own profiler.")
    problems = find_problems(plain, replaced, counted)
    for problem in problems:
        print(f"FAILED: {problem}")
    if problems:
        print(f"The list is in {MANUAL}, and the logs are in {directory}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
