"""Captures three chosen steps from inside a PyTorch program, adding a span and a counter."""

import torch

import sidetrace

model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

capture = sidetrace.capture(start_step=10, steps=3, output="steps.json.gz")
capture.wait_for("ready")

for step in range(20):
    with sidetrace.span("load", batch=step):
        inputs = torch.randn(32, 16)
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
    sidetrace.counter("loss", loss.item())
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()  # ends the step

report = capture.wait()
print(f"{report.outcome}: {report.events} events in {report.output}")
