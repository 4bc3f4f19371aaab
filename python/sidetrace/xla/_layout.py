"""TensorBoard's directory layout: LOGDIR/plugins/profile/RUN/HOST.xplane.pb."""

from __future__ import annotations

import itertools
import os
import re
import time

ENDING = ".xplane.pb"


def profile_directory(logdir: str | os.PathLike[str]) -> str:
    """Where the runs go. It does not look at the disk."""
    path = os.fspath(logdir)
    if not path or "://" in path:
        raise ValueError(f"logdir: expected a directory on this machine, not {path!r}")
    return os.path.join(os.path.abspath(path), "plugins", "profile")


def file_stem(host: str) -> str:
    return re.sub(r"[^\w.-]", "_", host)


def new_run(directory: str, stems: list[str]) -> str:
    """The directory of a run that is named by the time, and that holds no trace of these hosts."""
    first = os.path.join(directory, time.strftime("%Y_%m_%d_%H_%M_%S"))
    later = (f"{first}_{number}" for number in itertools.count(2))
    prefixes = tuple(f"{stem}." for stem in stems)
    return next(
        run
        for run in itertools.chain([first], later)
        if not os.path.isdir(run) or not any(name.startswith(prefixes) for name in os.listdir(run))
    )
