"""The scenarios of the pages on the interfaces. test_manual_output.py runs them."""

import re
from pathlib import Path

from jobs import ROOT, cli_json, wait_until


def save_scripts(page):
    """Each Python block whose first line names a file, as that file."""
    text = (ROOT / "docs" / page).read_text()
    for script, name in re.findall(r"^```python\n(# (\w+\.py)\n.*?)^```", text, re.M | re.S):
        Path(name).write_text(script)


def await_steps(line):
    if line.startswith("sidetrace capture"):
        wait_until(lambda: any((each["step"] or 0) > 10 for each in cli_json("ls", status=None)))


def python_api():
    save_scripts("python.md")
    yield {"live": True}


def drop_in():
    save_scripts("migrating.md")
    yield {"live": True}


def xprof():
    save_scripts("migrating.md")
    yield {"live": True}


def pytorch_operator():
    yield {"live": True, "before": await_steps}


def jax():
    yield {"live": True, "before": await_steps}
