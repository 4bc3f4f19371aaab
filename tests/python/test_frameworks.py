"""Real frameworks with no edit, each in a network namespace."""

import os
import re
import signal
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from jobs import PACKAGE, SIDETRACE, cli, cli_json, in_own_network, run, script, wait_until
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


def as_if_enabled():
    """What the .pth file of `sidetrace enable` does, without a change to the environment."""
    Path("sitecustomize.py").write_bytes((PACKAGE / "_on_import.py").read_bytes())
    return {"PYTHONPATH": f"{Path.cwd()}:{os.environ['PYTHONPATH']}"}


def listed(job):
    assert job.poll() is None, job.communicate()
    return cli_json("ls", status=None)


@needs("ray")
@pytest.mark.parametrize("way", ["run", "enable"])
def test_rays_actors_and_ray_trains_workers_are_listed_and_captured(way, spawn):
    env = {"RAY_USAGE_STATS_ENABLED": "0"}
    env |= as_if_enabled() if way == "enable" else {}
    prefix = [SIDETRACE, "run", "--"] if way == "run" else []
    with open("log", "w") as log:
        job = spawn(*in_own_network(*prefix, *script(with_ray)), env=env, stdout=log, stderr=log)
    wait_until(lambda: sum(bool(each["step_seconds"]) for each in listed(job)) == 2)
    titles = [each["command"] for each in listed(job)]
    assert titles[:2] == ["ray::RayTrainWorker"] * 2
    assert "ray::Scorer.score" in titles
    assert way == "enable" or len(titles) == 3
    reports = cli_json("capture", "-o", "traces/")
    assert {report["outcome"] for report in reports} == {"complete"}
    traces = [load(report["output"]) for report in reports]
    assert traces[0].steps() == traces[1].steps() != []
    assert "aten::cumsum" in traces[titles.index("ray::Scorer.score")].names()
    assert " on rank " in cli("summary", "traces").stdout.splitlines()[0]


def with_jupyter():
    from jupyter_client.manager import run_kernel

    with run_kernel() as kernel:
        kernel.execute_interactive("import time, torch")
        kernel.execute_interactive("while True:\n    torch.ones(2).cumsum(0)\n    time.sleep(0.01)")


@needs("ipykernel")
def test_a_jupyter_kernel_is_captured_after_enable_and_its_cell_is_named(spawn):
    job = spawn(*in_own_network(*script(with_jupyter)), env=as_if_enabled())
    (kernel,) = wait_until(lambda: listed(job))
    assert "ipykernel_launcher" in kernel["command"]
    capture = "capture", "--duration", "200ms", "-o", "t.json"
    wait_until(lambda: "aten::cumsum" in cli(*capture, status=None).stdout)
    assert re.search(r"\d+\.py:3 in <module> \(sleeping\)", cli(*capture).stdout)
    os.kill(kernel["pid"], signal.SIGKILL)  # it has a session of its own


def with_vllm(executor):
    """Serves a tiny model with random weights, and asks it for text until a file says enough."""
    import contextlib
    import json
    import os
    import subprocess
    import sys
    import time
    import urllib.request
    from pathlib import Path

    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    model = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 256}
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(model | sizes | {"num_hidden_layers": 2}))
    profiler = json.dumps({"profiler": "torch", "torch_profiler_dir": os.path.abspath("own")})
    options = "--load-format dummy --enforce-eager --skip-tokenizer-init --max-model-len 256"
    serve = [
        sys.executable,
        "-m",
        "vllm.entrypoints.openai.api_server",
        "--model",
        "model",
        *options.split(),
    ]
    more = "--distributed-executor-backend", executor, "--profiler-config", profiler
    server = subprocess.Popen([*serve, *more, "--dtype", "float32"])

    def post(path, **body):
        headers = {"Content-Type": "application/json"}
        url = f"http://127.0.0.1:8000/{path}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()

    def generate():
        post("v1/completions", model="model", prompt=[1, 2, 3], max_tokens=8, ignore_eos=True)

    while server.poll() is None and not os.path.exists("enough"):
        with contextlib.suppress(OSError):
            generate()
        time.sleep(0.01)
    post("start_profile"), generate(), post("stop_profile")
    server.terminate()
    server.wait()


@needs("vllm")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("executor", ["mp", "uni"])
def test_vllms_iterations_are_steps_and_its_own_profile_is_sidetraces(executor, spawn):
    env = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
    env |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "HF_HUB_OFFLINE": "1"}
    command = SIDETRACE, "run", "--replace-torch-profiler", "--", *script(with_vllm, executor)
    with open("log", "w") as log:
        job = spawn(*in_own_network(*command), env=env, stdout=log, stderr=log)
    while not any((each["step"] or 0) > 20 for each in listed(job)):  # its start takes minutes
        time.sleep(0.5)
    (worker,) = listed(job)
    assert (worker["step_source"], "VLLM::" in worker["command"]) == ("vLLM", True)
    text = cli("capture", "-o", "t.json").stdout
    assert text.startswith("Step: ")
    trace = load("t.json")
    assert (len(trace.steps()), trace.report["pid"]) == (3, worker["pid"])
    assert "aten::embedding" in trace.names()
    Path("enough").touch()
    assert job.wait() == 0, Path("log").read_text()[-3000:]
    own = [load(path) for path in Path("own").glob("*.json.gz")]
    assert max(len(each.spans("aten::embedding")) for each in own) == 8
