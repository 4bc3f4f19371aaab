"""Programs that know nothing of sidetrace, captured from outside."""

import re
from pathlib import Path

import pytest

from jobs import cli, cli_json, finish, report_from, wait_for_events
from traces import load, verdict

pytestmark = pytest.mark.usefixtures("_addon")


def fine_tune_then_generate():
    """Goes on to the next phase at each line of its standard input."""
    import select
    import sys

    import transformers

    def is_told():
        return select.select([sys.stdin], [], [], 0)[0] and sys.stdin.readline()

    class Progress(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **others):
            if state.global_step == 1:
                print("training", flush=True)
            control.should_training_stop = bool(is_told())

    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.transformer.wte.requires_grad_(False)  # half of the weights, and so of a step's time
    tokens = tokenizer("A profiler should not", return_tensors="pt")
    example = {"input_ids": tokens.input_ids[0], "labels": tokens.input_ids[0]}
    arguments = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=1,
        max_steps=10_000,
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=[example] * 8, callbacks=[Progress()]
    )
    trainer.train()
    model.eval()
    print("generating", flush=True)
    while not is_told():
        model.generate(**tokens, max_new_tokens=3, pad_token_id=tokenizer.eos_token_id)


def train_with_a_slow_callback():
    import json

    import torch
    import transformers

    history = [{"step": number, "loss": number / 7} for number in range(60_000)]

    class Logger(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **others):
            json.dumps(history, indent=1)
            if state.global_step == 2:
                print("training", flush=True)

    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 64, "vocab_size": 256}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    tokens = torch.arange(32)
    arguments = transformers.TrainingArguments(
        "out", max_steps=10_000, save_strategy="no", disable_tqdm=True, use_cpu=True
    )
    examples = [{"input_ids": tokens, "labels": tokens}] * 800
    transformers.Trainer(model, arguments, train_dataset=examples, callbacks=[Logger()]).train()


def wait_for_line(job, line):
    assert f"{line}\n" in iter(job.stdout.readline, ""), finish(job)


def test_trainer_and_generate_are_captured_unchanged(launch, client):
    job = launch(fine_tune_then_generate, env={"HF_HUB_DISABLE_PROGRESS_BARS": "1"})
    wait_for_line(job, "training")
    (report,) = cli_json("capture", "--pid", job.pid, "--steps", 2, "-o", "train.json")
    assert (verdict(report), report["step_source"]) == (("complete", "done", None), "optimizer")
    trace = load("train.json")
    assert trace.steps() == [report["first_step"], report["first_step"] + 1]
    counts = trace.counts("cpu_op", "user_annotation")
    assert counts["Optimizer.step#AdamW.step"] == 2
    assert counts["aten::addmm"] == counts["AddmmBackward0"] == 2 * 6 * 4  # steps, layers, each

    print(file=job.stdin, flush=True)
    wait_for_line(job, "generating")
    capture = client("--pid", job.pid, "--duration", "1h", "-o", "generate.json")
    wait_for_events(job, 5000)
    cli("stop", "--pid", job.pid)
    assert verdict(report_from(capture, 3))[::2] == ("truncated", "stopped")
    trace = load("generate.json")
    counts = trace.counts("cpu_op")
    assert trace.steps() == []
    assert counts["aten::argmax"] >= 2
    assert counts["aten::addmm"] >= 6 * 4
    assert not any("Backward" in name for name in counts)
    print(file=job.stdin, flush=True)
    finish(job)


def test_a_trainers_slow_callback_is_named(launch):
    job = launch(train_with_a_slow_callback)
    wait_for_line(job, "training")
    phases, *findings = cli("capture", "--pid", job.pid).stdout.split("\n\n")[0].splitlines()
    assert re.fullmatch(r"Step: .* forward \d+%, backward \d+%,.* callbacks \d+%.*", phases)
    source = Path("train_with_a_slow_callback.py").read_text()
    line = source[: source.index("json.dumps(history")].count("\n") + 1
    place = f"train_with_a_slow_callback.py:{line} in on_step_end, calling json.dumps."
    assert any(f"is Python outside any operator: {place}" in each for each in findings), findings
