"""A fake of dynolog's datagram side, which the test drives one poll at a time."""

import contextlib
import select
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from jobs import PATIENCE

HEADER = struct.Struct("N32s")
TRACE_ID = "5623352972293073820"


class Poll(NamedTuple):
    sender: str | bytes
    wants_request: bool
    job: int
    pids: tuple[int, ...]


def reply(text=b""):
    return HEADER.pack(len(text), b"req") + text


def gputrace(log_file, *lines):
    """What the daemon delivers for `dyno gputrace`."""
    flags = "REPORT_INPUT_SHAPES", "WITH_STACK", "WITH_FLOPS", "WITH_MODULES"
    config = [f"ACTIVITIES_LOG_FILE={log_file}", *(f"PROFILE_{flag}=false" for flag in flags)]
    text = "\n".join([*config, *lines])
    return reply(f"\n    {text}\n    REQUEST_TRACE_ID={TRACE_ID}\n".encode())


def iterations(count, roundup=1):
    start = f"PROFILE_START_ITERATION=0\nPROFILE_START_ITERATION_ROUNDUP={roundup}"
    return f"{start}\nACTIVITIES_ITERATIONS={count}"


def duration(milliseconds):
    return f"PROFILE_START_TIME=0\nACTIVITIES_DURATION_MSECS={milliseconds}"


class Daemon:
    def __init__(self, address):
        self.address = address
        self.senders = {}  # the first pid of each socket that has polled
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.settimeout(PATIENCE)
        self.socket.bind(address)

    def stop(self):
        self.socket.close()
        Path(self.address).unlink(missing_ok=True)

    def fill_queue(self):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as filler:
            filler.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    filler.sendto(b"x", self.address)

    def drop_queue(self):
        while select.select([self.socket], [], [], 0)[0]:
            self.socket.recv(1)

    def next_poll(self):
        data, sender = self.socket.recvfrom(4096)
        length, kind = HEADER.unpack_from(data)
        kinds, count, job = struct.unpack_from("iiq", data, HEADER.size)
        assert (kind.rstrip(b"\0"), length) == (b"req", 16 + 4 * count)
        pids = struct.unpack(f"{count}i", data[HEADER.size + 16 :])
        self.senders[sender] = pids[0]
        return Poll(sender, bool(kinds & 2), job, pids)

    def send(self, poll, datagram):
        self.socket.sendto(datagram, poll.sender)

    def answer(self, datagram=None):
        poll = self.next_poll()
        self.send(poll, datagram or reply())
        return poll

    def pids_polling(self, pid, polls):
        """Those that poll from now until this one has done so that often."""
        seen = []
        while seen.count(pid) < polls:
            seen.append(self.answer().pids[0])
        return set(seen)
