"""The logs of cupti_recorder.c, and the archive that holds those of one trial.

A log has a JSON array on each line: a sequence number, a thread, the monotonic time, a kind, and:

    driver      its version
    device      name, bytes of memory, attributes by number
    name        domain, number, function
    call        function, two arguments, what it gave or a third, result, time of entry
    callback    domain, number, site, correlation, context, its number, result
    request     address, size
    completion  address, size, bytes, each record's offset and name, the iterator's last status
    capture     the request; then come `open`, any `pause` and `resume`, `stop`, and `report`
"""

import io
import json
import lzma
import struct
import tarfile
from typing import NamedTuple

MAX_ARCHIVE_SIZE = 16 * 2**20
KERNEL, NAME_OFFSET = 10, 104
# By a record's kind: where its two times are, and its correlation.
TIMES_OFFSETS = {1: 16, 2: 16, 10: 16, 22: 16, 17: 24, 38: 8}
CORRELATION_OFFSETS = {1: 44, 2: 44, 10: 92, 22: 60, 4: 32, 5: 32, 48: 32}
CATEGORIES = {1: "gpu_memcpy", 2: "gpu_memset", 10: "kernel", 22: "gpu_memcpy"}
API_KINDS = {4: "the driver's API", 5: "the runtime's API", 48: "an internal launch"}


class Entry(NamedTuple):
    thread: int
    time_ns: int
    kind: str
    values: list


class Record(NamedTuple):
    kind: int
    correlation: int
    start_ns: int
    end_ns: int


def entries_in(log):
    """A job that was killed may have left half a line at the end."""
    lines = map(json.loads, log.split(b"\n")[:-1])
    return [Entry(thread, time_ns, kind, values) for _, thread, time_ns, kind, *values in lines]


def captures_in(entries):
    """The entries of each capture that ended."""
    starts = [at for at, entry in enumerate(entries) if entry.kind == "capture"]
    ends = [at for at, entry in enumerate(entries) if entry.kind == "report"]
    return [entries[start : end + 1] for start, end in zip(starts, ends, strict=False)]


def records_in(entries):
    """Those of work and of calls."""
    for _, _, text, records, _ in (e.values for e in entries if e.kind == "completion"):
        data = bytes.fromhex(text)
        for offset, _ in records:
            (kind,) = struct.unpack_from("I", data, offset)
            if kind in CORRELATION_OFFSETS:
                (correlation,) = struct.unpack_from("I", data, offset + CORRELATION_OFFSETS[kind])
                times = struct.unpack_from("QQ", data, offset + TIMES_OFFSETS.get(kind, 8))
                yield Record(kind, correlation, *times)


def function_names(entries):
    return {tuple(e.values[:2]): e.values[2] for e in entries if e.kind == "name"}


def write_archive(path, logs, results):
    """Leaves out the largest logs until the rest fit, and returns their names."""
    packed = {f"{name}.jsonl.xz": lzma.compress(log, preset=2) for name, log in logs.items()}
    left_out = []
    while True:
        with tarfile.open(path, "w") as archive:
            for name, data in {"results.txt": results.encode(), **packed}.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        if path.stat().st_size <= MAX_ARCHIVE_SIZE:
            return left_out
        left_out.append(max(packed, key=lambda name: len(packed[name])))
        del packed[left_out[-1]]


def logs_in(path):
    with tarfile.open(path) as archive:
        return [name for name in archive.getnames() if name.endswith(".jsonl.xz")]


def read_log(path, name):
    with tarfile.open(path) as archive:
        return entries_in(lzma.decompress(archive.extractfile(name).read()))
