"""A gradient step of our flat-vector networks, against the same step with torch.nn and its Adam."""

import time
from itertools import pairwise

import numpy as np
import torch

from demograft.learning.networks.network import MLP, one_thread

STEPS, TURNS, INPUTS = 300, 5, 17
SIZES = [([64, 64], 128), ([64, 64], 512), ([128, 128], 128), ([256, 256], 256)]


def ours(hidden, inputs):
    network = MLP([INPUTS, *hidden], np.random.default_rng(0), "cpu")
    return lambda: network.optimiser_step(network(inputs).square().mean(), 1e-3, max_norm=1.0)


def with_torch_nn(hidden, inputs):
    layers = [torch.nn.Linear(*sizes) for sizes in pairwise([INPUTS, *hidden, 1])]
    parts = [part for layer in layers for part in (layer, torch.nn.Tanh())]
    network = torch.nn.Sequential(*parts[:-1])
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, fused=True)

    def step():
        optimiser.zero_grad()
        network(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()

    return step


def microseconds(step):
    start = time.process_time()
    for _ in range(STEPS):
        step()
    return (time.process_time() - start) / STEPS * 1e6


if __name__ == "__main__":
    print("| Layers | Batch | Ours (µs of CPU a step) | torch.nn |")
    with one_thread():
        for hidden, batch in SIZES:
            steps = [make(hidden, torch.randn(batch, INPUTS)) for make in (ours, with_torch_nn)]
            turns = [[microseconds(step) for step in steps] for _ in range(TURNS)]
            print("| {} | {} | {:.0f} | {:.0f} |".format(hidden, batch, *np.median(turns, axis=0)))
