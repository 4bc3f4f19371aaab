"""Starts train.py under `sidetrace run`, with a slow habit, and captures three steps to find it."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SIDETRACE = str(Path(sysconfig.get_path("scripts"), "sidetrace"))
HERE = Path(__file__).parent


def shown(*words: str) -> list[str]:
    print(f"\n$ sidetrace {shlex.join(words)}", flush=True)
    return [SIDETRACE, *words]


def main() -> int:
    subprocess.run(shown("doctor"), check=False)
    program = map(os.path.relpath, (sys.executable, str(HERE / "train.py")))
    training = shown("run", "--", *program, "--log-weights")
    with subprocess.Popen(training, stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout
            print(job.stdout.readline(), end="")
            subprocess.run(shown("ls"), check=True)
            output = os.path.relpath(HERE.parent / "build" / "demo.pt.trace.json.gz")
            status = subprocess.run(shown("capture", "--steps", "3", "-o", output)).returncode
        finally:
            job.terminate()
    if status == 0:
        print(f"\nOpen {output} in https://ui.perfetto.dev")
    return status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as sockets:
        os.environ["SIDETRACE_DIR"] = sockets  # so that your other jobs are left alone
        sys.exit(main())
