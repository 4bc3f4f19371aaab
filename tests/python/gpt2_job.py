"""Trains a small GPT-2 with each of the named mistakes in turn, and knows nothing of sidetrace.

It prints a mistake's name once it has warmed up, and goes on at a line of its standard input.
A comment that is a mistake's name marks the line to blame.
"""

import gc
import itertools
import logging
import select
import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset
from transformers import GPT2Config, GPT2LMHeadModel

VOCABULARY, LENGTH, MAX_LENGTH, BATCH = 1000, 64, 5000, 8
WARM_STEPS = 4


class Text(Dataset):
    def __init__(self, batches):
        self.tokens = torch.randint(VOCABULARY, (batches * BATCH, LENGTH))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        return self.tokens[index]


def open_shards(worker):
    time.sleep(0.6)  # short_epochs


class LanguageModel(torch.nn.Module):
    def __init__(self, mistake):
        super().__init__()
        self.rebuilds_mask = mistake == "mask"
        self.gpt = GPT2LMHeadModel(
            GPT2Config(vocab_size=VOCABULARY, n_positions=LENGTH, n_embd=96, n_layer=3, n_head=4)
        )
        self.register_buffer("mask", torch.ones(LENGTH, LENGTH).tril())

    def forward(self, tokens):
        mask = self.mask
        if self.rebuilds_mask:
            mask = torch.tril(torch.ones(MAX_LENGTH, MAX_LENGTH))  # mask
        mask = mask[None, None, :LENGTH, :LENGTH].bool()
        return self.gpt(tokens, attention_mask=mask, labels=tokens)


@torch.no_grad()
def evaluate(model, loader):
    model.eval()
    loss = sum(model(batch).loss.item() for batch in loader) / len(loader)  # evaluation
    model.train()
    return loss


def log_gradients(model):
    for name, weight in model.named_parameters():
        deciles = [weight.grad.quantile(n / 10) for n in range(11)]  # statistics
        logging.debug("%s: %s", name, deciles)


def train(mistake):
    torch.autograd.set_detect_anomaly(mistake == "anomaly")
    model = LanguageModel(mistake)
    if mistake == "short_epochs":
        loader = DataLoader(Text(3), BATCH, num_workers=1, worker_init_fn=open_shards)
    else:
        loader = DataLoader(Text(2000), BATCH, shuffle=True)
    held_out = DataLoader(Text(4), BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100_000)
    # As after 60 steps, so that the test need not wait for them.
    seen = torch.zeros(60 * BATCH * (mistake == "growing_tensor"), LENGTH, VOCABULARY)
    batches = (batch for _ in itertools.count() for batch in loader)
    for step, batch in enumerate(batches, 1):
        output = model(batch)
        output.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if mistake == "statistics":
            log_gradients(model)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        if mistake == "growing_tensor":
            seen = torch.cat([seen, output.logits.detach()])  # growing_tensor
        if step % 10 == 0:
            logging.info("step %d: loss %.3f", step, output.loss.item())
        if step % (1 if mistake == "evaluation" else 1000) == 0:
            logging.info("validation loss %.3f", evaluate(model, held_out))
        if step % 1000 == 0:
            torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
        if step == WARM_STEPS:
            gc.freeze()  # or a full collection in three steps would be a finding of its own
            print(mistake, flush=True)
        if select.select([sys.stdin], [], [], 0)[0]:
            return sys.stdin.readline()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, filename="train.log")
    for name in sys.argv[1:]:
        train(name)
