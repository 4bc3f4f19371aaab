"""Real frameworks with no edit, each in a network namespace. `make test-matrix` has the heavy ones."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from jobs import SIDETRACE, cli, cli_json, in_own_network, run, script, wait_until
from traces import load

pytestmark = pytest.mark.usefixtures("_addon")


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"make test-matrix has {package}")


def with_trainer():
    import time

    import torch
    import transformers

    import sidetrace

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            time.sleep(0.02 if self.training else 0.4)
            return {"loss": super().forward(x).sum()}

        def state_dict(self):
            time.sleep(0.4)
            return super().state_dict()

    class Logger(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **others):
            time.sleep(0.4 if state.global_step == 24 else 0)

    every = {"eval_strategy": "steps", "eval_steps": 16, "save_steps": 20}
    options = {"max_steps": 28, "disable_tqdm": True, "use_cpu": True, "logging_strategy": "no"}
    data = [{"x": torch.ones(2), "labels": 0}] * 8
    arguments = transformers.TrainingArguments("out", **every, **options)
    datasets = {"train_dataset": data, "eval_dataset": data}
    trainer = transformers.Trainer(Model(2, 2), arguments, callbacks=[Logger()], **datasets)
    sidetrace.capture(start_step=12, steps=14, output="t.json")
    trainer.train()


def with_lightning():
    import time

    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    import sidetrace

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 2)

        def training_step(self, batch):
            time.sleep(0.02)
            return self.layer(batch).sum()

        def validation_step(self, batch):
            time.sleep(0.4)

        def on_save_checkpoint(self, checkpoint):
            time.sleep(0.4)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    class Logger(lightning.Callback):
        def on_train_batch_end(self, trainer, *others):
            time.sleep(0.4 if trainer.global_step == 24 else 0)

    quiet = {"logger": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    callbacks = [Logger(), ModelCheckpoint(every_n_train_steps=20)]
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=28, val_check_interval=16, callbacks=callbacks, **quiet
    )
    sidetrace.capture(start_step=12, steps=14, output="t.json")
    loader = torch.utils.data.DataLoader
    trainer.fit(Model(), loader(torch.ones(64, 2)), loader(torch.ones(1, 2)))


@pytest.mark.parametrize(
    "job", [with_trainer, pytest.param(with_lightning, marks=needs("lightning"))]
)
def test_evaluation_checkpoints_and_callbacks_are_phases_and_make_no_step_slow(job):
    flight = "--on-slow-step", "380ms", "--flight-output", "snapshots"
    run(in_own_network(SIDETRACE, "run", *flight, "--", *script(job)))
    (summary,) = cli_json("summary", "t.json", "--by", "phase")
    seconds = {row["name"]: row["seconds"] for row in summary["rows"]}
    assert [seconds[name] >= 0.4 for name in ("evaluation", "checkpoint", "callbacks")] == [
        True
    ] * 3
    assert sum(seconds.values()) == pytest.approx(summary["measured_seconds"])
    assert "slow_step" not in [finding["kind"] for finding in summary["findings"]]
    assert list(Path().glob("snapshots/*")) == []


def with_ray():
    import os
    import time

    import ray
    import ray.train.torch
    import torch

    @ray.remote(num_cpus=0)
    class Scorer:
        def score(self):
            while True:
                torch.ones(8).cumsum(0)
                time.sleep(0.01)

    def train():
        model = ray.train.torch.prepare_model(torch.nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        while True:
            model(torch.ones(4)).sum().backward()
            optimizer.step()
            time.sleep(0.01)

    ray.init(num_cpus=4, include_dashboard=False, object_store_memory=10**8)
    scorer = Scorer.remote()
    scorer.score.remote()
    scaling = ray.train.ScalingConfig(num_workers=2)
    storage = ray.train.RunConfig(storage_path=os.getcwd())
    ray.train.torch.TorchTrainer(train, scaling_config=scaling, run_config=storage).fit()
