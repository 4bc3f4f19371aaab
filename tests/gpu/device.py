"""All that the trial asks of a GPU, NVIDIA's or AMD's, through PyTorch."""

import contextlib
import time
from pathlib import Path

import torch


class Device:
    name = "cuda"
    compiler = "inductor"
    width = 512

    def __init__(self):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(self.width, 8, 4 * self.width, batch_first=True)
        self.model = torch.nn.TransformerEncoder(layer, 4).to(self.name)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.batch = torch.randn(16, self.width // 4, self.width)
        self.vector = torch.ones(1024, device=self.name)
        self.scratch = torch.ones(1024, device=self.name)
        self.blocks = torch.ones(2, 2**14, device=self.name).unbind()

    @staticmethod
    def describe():
        """None if there is no GPU."""
        if not torch.cuda.is_available():
            return None
        vendor = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {vendor}"

    @staticmethod
    def cupti():
        """The one that PyTorch has loaded."""
        lines = Path("/proc/self/maps").read_text().splitlines()
        return next(line.split(maxsplit=5)[5] for line in lines if "/libcupti.so" in line)

    def train(self, batch=None):
        self.optimizer.zero_grad()
        with torch.profiler.record_function("forward"):
            inputs = (self.batch if batch is None else batch).to(self.name)
            loss = self.model(inputs).square().mean()
        loss.backward()
        self.optimizer.step()

    def ask_for_too_much(self):
        """Gives the device's type, and the bytes of the parameters and of all that is allocated."""
        with contextlib.suppress(RuntimeError):
            torch.empty(2**50, dtype=torch.uint8, device=self.name)
        is_gpu = self.name == "cuda"
        total = torch.cuda.memory_stats()["requested_bytes.all.current"] if is_gpu else None
        return int(is_gpu), sum(each.nbytes for each in self.model.parameters()), total

    def batches(self, count):
        """From workers that are forked as the iteration begins."""
        samples = list(self.batch) * count
        return torch.utils.data.DataLoader(
            samples, len(self.batch), num_workers=2, multiprocessing_context="fork"
        )

    def compiled_step(self):
        """A convolution for cuDNN, a product for cuBLAS, and the rest for Triton."""
        nn = torch.nn
        layers = (
            nn.Conv2d(8, 16, 3),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(16 * 14 * 14, 64),
            nn.Tanh(),
        )
        model = torch.compile(nn.Sequential(*layers).to(self.name), backend=self.compiler)
        images = torch.randn(32, 8, 16, 16, device=self.name)
        return lambda: model(images).sum().backward()

    def sin(self, of=None):
        return (self.vector if of is None else of).sin()

    def cos(self, of=None):
        return (self.vector if of is None else of).cos()

    def negate(self):
        self.scratch.neg_()

    def copy_on_device(self):
        self.blocks[0].copy_(self.blocks[1])

    def synchronize(self):
        torch.cuda.synchronize()

    def is_busy(self):
        return not torch.cuda.current_stream().query()

    def spinner(self):
        """A function that launches one kernel of about so many seconds."""
        for cycles in (10**8, 2 * 10**8):  # the first brings the clock up to speed
            self.synchronize()
            began = time.perf_counter()
            torch.cuda._sleep(cycles)
            self.synchronize()
        rate = cycles / (time.perf_counter() - began)
        return lambda seconds: torch.cuda._sleep(int(seconds * rate))

    def copier(self, size):
        """A function that queues a copy of so many bytes, and does not wait."""
        source = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        target = torch.empty_like(source, device=self.name)
        return lambda: target.copy_(source, non_blocking=True)

    def poller(self):
        """A function that asks for an event's state, as NCCL's watchdog does."""
        event = torch.cuda.Event()
        event.record()
        return event.query

    @contextlib.contextmanager
    def graph(self):
        """Captures the block's launches, and gives the function that replays them."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield graph.replay

    def collective(self, size):
        """With one rank, NCCL launches a kernel only to average."""
        distributed = torch.distributed
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
        message = torch.ones(size, device=self.name)
        return lambda: distributed.all_reduce(message, distributed.ReduceOp.AVG)

    @contextlib.contextmanager
    def torch_profiler(self, path, with_cpu=True):
        kinds = torch.profiler.ProfilerActivity
        with torch.profiler.profile(activities=[kinds.CUDA] + [kinds.CPU] * with_cpu) as profile:
            yield
            self.synchronize()
        profile.export_chrome_trace(path)

    def profiler_range(self):
        return torch.cuda.profiler.profile()
