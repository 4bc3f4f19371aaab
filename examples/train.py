"""Trains a small character-level transformer. It knows nothing of sidetrace.

sidetrace run -- python examples/train.py
sidetrace capture --steps 3
"""

import argparse
import inspect
import itertools
import json

import torch
from torch import nn

CONTEXT = 32
BATCH = 8


class CharacterModel(nn.Module):
    def __init__(self, width: int = 64, layers: int = 2) -> None:
        super().__init__()
        self.characters = nn.Embedding(256, width)
        self.positions = nn.Embedding(CONTEXT, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.head = nn.Linear(width, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.characters(text) + self.positions.weight
        scores: torch.Tensor = self.head(self.encoder(hidden, mask, is_causal=True))
        return scores


def log_weights(model: nn.Module) -> str:
    weights = {name: values.tolist() for name, values in model.named_parameters()}
    return json.dumps(weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="stop after this many (default: never)")
    parser.add_argument("--log-weights", action="store_true", help="a slow habit, to be found")
    options = parser.parse_args()

    torch.manual_seed(0)
    corpus = torch.tensor(list(inspect.getsource(argparse).encode()))
    model = CharacterModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in itertools.islice(itertools.count(), options.steps):
        starts = torch.randint(len(corpus) - CONTEXT, (BATCH, 1))
        text = corpus[starts + torch.arange(CONTEXT + 1)]
        loss = nn.functional.cross_entropy(model(text[:, :-1]).transpose(1, 2), text[:, 1:])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if options.log_weights:
            log_weights(model)
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


if __name__ == "__main__":
    main()
