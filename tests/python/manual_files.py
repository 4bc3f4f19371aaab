"""Scenarios of test_manual_output.py for the pages on trace files."""

import os
import re
from pathlib import Path

from jobs import ROOT, SIDETRACE


def example_traces():
    yield


def h100_traces():
    Path("tests").symlink_to(ROOT / "tests")
    yield


def view(monkeypatch):
    """The server runs until it is interrupted, and its path, port and user vary. A wrapper ends it
    after its last line, and puts the page's values in their place."""
    page = (ROOT / "docs/comparing-and-viewing.md").read_text()
    (secret,) = re.findall(r":9013/([0-9a-f]{32})/", page)
    wrapper = Path("bin/sidetrace")
    wrapper.parent.mkdir()
    wrapper.write_text(rf"""#!/bin/bash
exec 3< <(exec '{SIDETRACE}' "$@")
sed -E 's|/[0-9a-f]{{32}}/|/{secret}/|; s/(\.1:|-L )[0-9]+/\19013/g
        s/ [^ ]+@/ me@/; /^Ctrl-C/q' <&3
kill $!
""")
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent.absolute()}:{os.environ['PATH']}")
    yield
