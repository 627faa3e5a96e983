"""A student's gradient steps."""

import copy
import math
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from demograft.base.errors import NotFinite
from demograft.learning.checkpoints import Stateful
from demograft.learning.cloning_settings import StudentSettings
from demograft.learning.students.model import Loss, StudentModel
from demograft.learning.students.rows import Examples
from demograft.policies.policy import Policy

SHARDS = 2
LEAST_SHARD = 8  # rows, for batch normalisation
WARM_UP = 0.1  # the share of the steps over which the learning rate rises
WEIGHT_DECAY = 0.05
ERROR_RATE = 0.01  # at which the running mean of the error forgets


class StudentTrainer(Stateful):
    """Trains `model` with AdamW.

    On a CPU, a batch is always cut into the same shards, each of which is worked out on one thread,
    and their gradients are added in order. So the `pool`'s size changes the speed and no byte.
    """

    checkpointed = ("_models", "_moments", "_square_error")

    def __init__(self, model: StudentModel, settings: StudentSettings, pool: Executor) -> None:
        self._settings, self._pool = settings, pool
        model.to(settings.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._weights: list[Tensor] = list(model.parameters())
        is_split = settings.device == "cpu" and settings.batch_size >= SHARDS * LEAST_SHARD
        self._models = [model]
        for _ in range(SHARDS - 1 if is_split and settings.cameras else 0):
            # A copy shares the weights, and has batch statistics of its own.
            shared = {id(each): each for each in (*self._weights, model.student)}
            self._models.append(copy.deepcopy(model, shared))
        self._gradients, *self._moments = (
            [torch.zeros_like(each) for each in self._weights] for _ in range(3)
        )
        self._moments.append([each.new_zeros(()) for each in self._weights])  # the step counts
        self._square_error = self._weights[0].new_ones(int(model.student.log_std_outputs().sum()))
        self._precision = torch.bfloat16 if settings.precision == "bfloat16" else torch.float32
        self.policy: Policy = model.student

    def sync(self) -> None:
        self.policy = self._models[0].as_student(self._square_error.cpu().numpy())
        if self._settings.noise is not None:
            self.policy.set_log_std(math.log(self._settings.noise))

    def update(self, batch: list[np.ndarray], step: int, rng: np.random.Generator) -> Tensor:
        """Take this step on the arrays of a batch of `Examples`, and return its loss."""
        count = len(self._models)
        shards = [Examples.of([each[first::count] for each in batch]) for first in range(count)]
        seeds = rng.integers(2**62, size=count)
        losses, gradients = zip(*self._pool.map(self._differentiate, self._models, shards, seeds))
        loss = Loss(*(torch.stack(each).mean(0).detach() for each in zip(*losses)))
        if not math.isfinite(loss.value.item()):
            raise NotFinite("Training diverged: the loss is NaN or infinite. Lower learning_rate.")
        for total, first, *others in zip(self._gradients, *gradients):
            total.copy_(first)
            for each in others:
                total.add_(each)
        mean, square, steps = self._moments
        rate = self._settings.learning_rate * one_cycle((step + 0.5) / self._settings.steps)
        with torch.no_grad():
            adamw(
                self._weights, self._gradients, mean, square, [], steps, fused=True, amsgrad=False,
                beta1=0.9, beta2=0.99, lr=rate, weight_decay=WEIGHT_DECAY, eps=1e-8, maximize=False,
            )  # fmt: skip
        self._square_error.lerp_(loss.square_error, max(ERROR_RATE, 1 / (step + 1)))
        return loss.value

    def _differentiate(
        self, model: StudentModel, rows: Examples, seed: int
    ) -> tuple[Loss, tuple[Tensor, ...]]:
        loss = model(rows, np.random.default_rng(seed), self._precision)
        return loss, torch.autograd.grad(loss.value, self._weights)


def one_cycle(progress: float) -> float:
    """Return the share of the highest learning rate: it rises, and then falls linearly to 0."""
    return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))
