"""How many of CUPTI's kernel records are decoded in a second of the decoding thread's time.

The records come from the tests' fake CUPTI, all at once, as after a long wait on a device.
"""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import sidetrace
from reporting import judge, show

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))
fake_cuda = importlib.import_module("fake_cuda")

KERNELS = 200
GRAPHS = 1000
ROUNDS = 7


def decoder_seconds() -> float:
    threads = Path("/proc/self/task").iterdir()
    decoder = next(each for each in threads if (each / "comm").read_text() == "sidetrace-gpu\n")
    return int((decoder / "schedstat").read_text().split()[0]) / 1e9


def main() -> None:
    os.environ.update(fake_cuda.build(Path.cwd()))
    cuda = fake_cuda.Cuda()
    shape = {"grid": (4096, 8, 1), "block": (128, 1, 1), "registers": 64, "shared_memory": 8192}
    names = [f"_Z6kernelILi{number}EEvPf" for number in range(KERNELS)]
    graph = [fake_cuda.work(fake_cuda.KERNEL, name, end_ns=10, **shape) for name in names]
    rates = []
    with sidetrace.record(output="gpu.sidetrace", buffer_size="512MiB") as capture:
        for number in range(1, ROUNDS + 1):
            cuda.state.is_busy = True
            cuda.repeat("cudaGraphLaunch", graph, GRAPHS)
            before = decoder_seconds()
            cuda.state.is_busy = False
            fake_cuda.wait_until(
                lambda n=number: capture.report.events == n * GRAPHS * (KERNELS + 1)
            )
            rates.append(GRAPHS * KERNELS / (decoder_seconds() - before))
    if (report := cuda.finish(capture)).outcome != "complete":
        sys.exit(f"a run that lost events does not count: {report}")
    print(json.dumps(rates))


def measure() -> bool:
    print("Decoding CUPTI's records")
    rates = json.loads(subprocess.check_output([sys.executable, __file__]))
    return judge("at least 5 million a second", show("kernels", rates, 1e-6, "million/s") >= 5e6)


if __name__ == "__main__":
    main()
