"""A fake job of release 0.1.0: replay.py NAME answers as the processes in NAME.json did.

It is a launcher with ranks below it. Each adds the messages that it gets to heard-RANK.jsonl.
"""

import json
import os
import re
import shutil
import socket
import sys
import threading
from pathlib import Path

HERE = Path(__file__).parent
Answers = dict[str, list[str]]


def host_hash() -> int:
    """As that release named its sockets."""
    name = socket.gethostname().encode()
    words = [name[at : at + 8] for at in range(0, len(name) - 7, 8)]
    words.append(name[-8:] if words else name[::-1])
    value = len(name)
    for word in words:
        value = (value ^ int.from_bytes(word, "little")) * 0x9E3779B97F4A7C15 % 2**64
        value ^= value >> 32
    return value % 2**32


def localize(line: str) -> str:
    line = re.sub(r'"pid": \d+', f'"pid": {os.getpid()}', line)
    return line.replace("/mnt/job", os.getcwd())


def serve(peer: socket.socket, answers: Answers, journal: Path, role: str) -> None:
    latest: list[str] = []
    with peer, peer.makefile() as lines:
        for line in lines:
            with open(f"heard-{role}.jsonl", "a") as heard:
                heard.write(line)
            op = json.loads(line)["op"]
            latest = latest[-1:] if op == "news" else answers[op]
            for answer in map(localize, latest):
                news = json.loads(answer)
                if news.get("write") and op != "news":
                    shutil.copy(journal, news["journal"])
                peer.sendall(f"{answer}\n".encode())


def listen(answers: Answers, journal: Path, role: str) -> None:
    path = Path(os.environ["SIDETRACE_DIR"], f"{host_hash():08x}-{os.getpid()}.sock")
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        os.write(1, b"listening\n")
        while True:
            arguments = (listener.accept()[0], answers, journal, role)
            threading.Thread(target=serve, args=arguments).start()


def main(name: str) -> None:
    launcher, *ranks = json.loads((HERE / f"{name}.json").read_text())
    for rank, answers in enumerate(ranks):
        if os.fork() == 0:
            listen(answers, HERE / f"{name}.rank{rank}.sidetrace", str(rank))
    listen(launcher, Path(), "launcher")


if __name__ == "__main__":
    main(sys.argv[1])
