"""Trains a small classifier, alone or under torchrun. examples/traces has captures of it."""

import argparse
import itertools
import json
import os
import time

import torch
from torch import distributed, nn


def next_batch(is_slow: bool) -> tuple[torch.Tensor, torch.Tensor]:
    if is_slow:
        time.sleep(0.2)
    return torch.randn(512, 256), torch.randint(1000, (512,))


def log_scores(scores: torch.Tensor) -> str:
    rows = scores[:100].tolist()
    return json.dumps(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-scores", action="store_true", help="slow Python in each step")
    parser.add_argument("--larger", action="store_true", help="a wider model, with dropout")
    parser.add_argument("--keep-predictions", action="store_true", help="leaks memory")
    parser.add_argument("--slow-rank", type=int, help="this rank sleeps in each step")
    parser.add_argument("--barrier-at", type=int, help="only rank 0 calls a barrier at this step")
    options = parser.parse_args()

    rank = int(os.environ.get("RANK", "0"))
    width, dropout = (1024, 0.1) if options.larger else (512, 0.0)
    model: nn.Module = nn.Sequential(
        nn.Linear(256, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, 1000)
    )
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    predictions = []
    for step in itertools.count():
        inputs, labels = next_batch(rank == options.slow_rank)
        scores = model(inputs)
        loss = nn.functional.cross_entropy(scores, labels)
        if options.log_scores:
            log_scores(scores)
        if options.keep_predictions:
            predictions.append(scores.detach().softmax(1))
        if step == options.barrier_at and rank == 0:
            distributed.barrier()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()


if __name__ == "__main__":
    main()
