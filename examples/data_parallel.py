"""Trains on several ranks of one machine, from slow storage. Each option plants one problem."""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, IterableDataset


class Shards(IterableDataset[torch.Tensor]):
    def __init__(self, slow_from: int | None, hang_at: int | None) -> None:
        self.slow_from, self.hang_at = slow_from, hang_at

    def __iter__(self) -> Iterator[torch.Tensor]:
        return map(self.read_batch, itertools.count())

    def read_batch(self, step: int) -> torch.Tensor:
        time.sleep(0.02)
        if self.slow_from is not None and step >= self.slow_from:
            time.sleep(0.06)
        if step == self.hang_at:
            os.mkfifo("shard.pipe")
            Path("shard.pipe").read_bytes()
            os.remove("shard.pipe")
        return torch.randn(32, 64)


def upload_checkpoint() -> None:
    time.sleep(3)


def train(rank: int, store: str, options: argparse.Namespace) -> None:
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(options.ranks)}
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=options.ranks)
    model = nn.parallel.DistributedDataParallel(nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    is_last = rank == options.ranks - 1
    shards = Shards(options.slow_from, options.hang_at) if is_last else Shards(None, None)
    for step, batch in enumerate(DataLoader(shards, batch_size=None, num_workers=options.workers)):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        if step == options.checkpoint_at:
            upload_checkpoint()
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0, help="of each rank's DataLoader")
    parser.add_argument("--slow-from", type=int, help="the last rank reads slowly from this step")
    parser.add_argument("--hang-at", type=int, help="the last rank reads an empty pipe there")
    parser.add_argument("--checkpoint-at", type=int, help="this step takes 3 s")
    options = parser.parse_args()

    torch.optim.SGD([torch.zeros(1)])  # its slow imports then run once, not in each rank
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as directory:
        for rank in range(options.ranks):
            arguments = rank, f"{directory}/store", options
            multiprocessing.get_context("fork").Process(target=train, args=arguments).start()
        for process in multiprocessing.active_children():
            process.join()


if __name__ == "__main__":
    main()
