"""Runs each kind of program under both profilers, for test_pytorch_parity.py."""

import sys

import torch
import torch.utils.checkpoint

import sidetrace

MODEL = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8))


def training(function):
    return lambda: function(torch.ones(4, 8, requires_grad=True)).sum().backward()


def program_custom_autograd():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x, factor, label):
            context.factor = factor
            return x * factor

        @staticmethod
        def backward(context, gradient):
            return gradient * context.factor, None, None

    return training(lambda x: Scale.apply(MODEL(x), 0.1, "text"))


def program_second_derivatives():
    def slope(x):
        return torch.autograd.grad(MODEL(x).square().sum(), x, create_graph=True)[0]

    return training(slope)


def program_checkpointing():
    checkpoint = torch.utils.checkpoint.checkpoint
    return training(
        lambda x: checkpoint(MODEL, checkpoint(MODEL, x, use_reentrant=True), use_reentrant=False)
    )


def program_symbolic_shapes():
    compiled = torch.compile(MODEL, backend="aot_eager", dynamic=True)
    return lambda: [compiled(torch.ones(rows, 8)).sum().backward() for rows in (3, 5)]


def program_symbolic_tracing():
    from torch.fx.experimental.proxy_tensor import make_fx

    trace = make_fx(lambda x: x.view(x.shape[0] * 2, -1).sum(0), tracing_mode="symbolic")
    return lambda: trace(torch.ones(4, 6))


def program_inductor():
    return training(torch.compile(MODEL))


def program_dtensor():
    from torch.distributed._tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    mesh = init_device_mesh("cpu", (1,))
    weight = distribute_tensor(torch.ones(8, 8, requires_grad=True), mesh, [Shard(0)])
    return lambda: (weight * weight).redistribute(mesh, [Replicate()]).sum().backward()


def program_vmap_and_autocast():
    def mapped(x):
        with torch.autocast("cpu"):
            return torch.vmap(MODEL)(x).float()

    return training(mapped)


def program_other_layouts():
    def work():
        sparse = torch.eye(3).to_sparse()
        torch.sparse.mm(sparse, torch.ones(3, 2)), sparse.to_sparse_csr() * 2
        torch.ones(2, 2).to_mkldnn().relu(), torch.ones([2] * 7).permute(*range(6, -1, -1)).clone()
        torch.quantize_per_tensor(torch.ones(2), 0.5, 0, torch.qint8).dequantize()

    return work


def program_loader_and_optimizer():
    optimizer = torch.optim.Adam(MODEL.parameters(), foreach=False, betas=(0.0, 0.0))

    def work():
        for batch in torch.utils.data.DataLoader(torch.ones(4, 8), batch_size=2):
            MODEL(batch).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    return work


def program_fast_ranges():
    def work():
        fast = torch._C._profiler._RecordFunctionFast
        keywords = {"kernel": "triton", "warps": 4, "scale": 0.5, "is_cached": True}
        with fast("outer", [torch.ones(2, 3), 7], keywords), fast("inner"):
            torch.ones(1)

    return work


for name in sys.argv[1:]:
    program = globals()[f"program_{name}"]()
    for _ in range(3):
        program()
    with sidetrace.record(output=f"{name}.ours.json", shapes=True) as capture:
        program()
    capture.wait()
    cpu = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=cpu, record_shapes=True) as profile:
        program()
    profile.export_chrome_trace(f"{name}.theirs.json")
