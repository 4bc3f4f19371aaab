"""two_ranks.py COMMAND: two ranks with NCCL, of which one is slow and then stops.

They share one GPU. NCCL allows that if it takes them for different hosts.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def augment():
    time.sleep(0.04)


def save():
    time.sleep(60)


def train(rank):
    import torch

    store = f"file://{Path.cwd()}/store"
    torch.distributed.init_process_group("nccl", init_method=store, rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512).cuda())
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(256, 512).cuda()
    for step in range(1000):
        if rank == 1:
            augment()
        if rank == 1 and os.path.exists("stop"):
            save()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        if step == 10:
            Path("ready").touch()


def wait_until(condition):
    while not condition():  # the trial has the timeout
        time.sleep(0.05)


def first_finding(command, directory):
    lines = subprocess.check_output([command, "summary", directory], text=True).splitlines()
    return next(line for line in lines if line.startswith("1. "))


def main(command):
    run = command, "run", "--on-hang", "3s", "--flight-output", "hangs", "--", sys.executable
    for rank in "01":
        env = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "NCCL_HOSTID": rank}
        env |= {"NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0", "MASTER_PORT": "29500"}
        subprocess.Popen([*run, __file__], env=os.environ | env)  # the trial ends its session
    wait_until(Path("ready").exists)
    subprocess.run([command, "capture", "--steps", "5", "-o", "traces/"], check=True)
    for early in Path().glob("hangs/*"):
        early.unlink()
    Path("stop").touch()
    wait_until(lambda: len(list(Path().glob("hangs/*.json.gz"))) == 2)
    findings = [first_finding(command, directory) for directory in ("traces", "hangs")]
    Path("result.json").write_text(json.dumps(findings))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1])
    else:
        train(int(os.environ["RANK"]))
