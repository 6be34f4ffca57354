"""Learns the heat equation from the demo simulation while it runs.

    heat_simulation run.h5 &
    python train_live.py run.h5

The model is one 3 x 3 convolution that predicts how each cell of a coarse grid changes in a step.
"""

import sys
from itertools import pairwise

import torch
from torch.nn import functional
from torch.utils.data import DataLoader
from volstream.torch import Sample, StreamDataset

COARSENING = 4
REPORT_EVERY = 20


def coarse_grid(sample: Sample) -> torch.Tensor:
    return functional.avg_pool2d(sample["/temperature"][None], COARSENING)


def main(path: str) -> None:
    dataset = StreamDataset(path, "/temperature", transform=coarse_grid)
    model = torch.nn.Conv2d(1, 1, 3, bias=False)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    errors = []
    for before, after in pairwise(DataLoader(dataset, batch_size=None)):
        change = (after - before)[:, 1:-1, 1:-1]
        # The moving source cannot be predicted, and an absolute error lets its few cells count for little.
        # The loss is 1 for a model that predicts no change.
        loss = functional.l1_loss(model(before - before.median()), change) / change.abs().mean()
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        errors.append(loss.item())
        if len(errors) % REPORT_EVERY == 0:
            print(f"step {len(errors):4}  loss {sum(errors[-REPORT_EVERY:]) / REPORT_EVERY:.3f}", flush=True)
    print(f"trained on {len(errors)} pairs of steps; the stencil is")
    print(model.weight.detach()[0, 0].numpy().round(2))


if __name__ == "__main__":
    main(sys.argv[1])
