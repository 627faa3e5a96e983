"""A student's network in training, with its loss and the changes that its frames are given."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, smooth_l1_loss

from demograft.base import spaces
from demograft.learning.students.rows import Examples
from demograft.policies.heads import CategoricalHead, GaussianHead
from demograft.policies.student import Student
from demograft.policies.student_network import FEATURES, as_images

SHIFT = 1  # pixels, in each direction
GAIN, TINT, BRIGHTNESS = 0.1, 0.03, 0.1  # σ of a frame's contrast, each colour's, and its offset
BETA = 0.2  # the error, in standard deviations, beyond which the loss is linear
OBSERVATION_WEIGHT = 1.0  # of the loss for telling the whole observation from the frames
LEAST_SPREAD = 0.25  # no action's unit is below this share of the mean one
LEAST_ERROR = 1e-6


class Loss(NamedTuple):
    value: Tensor
    square_error: Tensor  # of each continuous action at the first step, in its own spread


def disturbed(frames: np.ndarray, rng: np.random.Generator, device: torch.device) -> Tensor:
    """Return these frames as images, each with a random shift and other colours."""
    size, height, width, _ = frames.shape
    padded = np.pad(frames, [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)], "edge")
    flat = padded.reshape(size, height + 2 * SHIFT, -1)
    down, across = rng.integers(2 * SHIFT + 1, size=(2, size))
    moved = sliding_window_view(flat, (height, 3 * width), (1, 2))[range(size), down, 3 * across]
    images = as_images(torch.as_tensor(moved.reshape(frames.shape), device=device))
    gain = np.exp(rng.normal(0, GAIN, (size, 1, 1)) + rng.normal(0, TINT, (size, 1, 3)))
    offset = rng.normal(0, BRIGHTNESS, (size, 1, 1))
    # Whole rows of pixels are changed at once, which is far quicker than three colours at a time.
    rows = images.permute(0, 2, 3, 1).view(size, height, -1)
    rows.mul_(rows.new_tensor(np.tile(gain, width))).add_(rows.new_tensor(offset))
    return images


class StudentModel(nn.Module):
    """`mean` and `std` are those of the labels, as samples of the `student`'s heads.

    The network gives continuous actions in units of their spread, so that each is learned however
    little of its range it uses. `as_student` turns them back.
    """

    def __init__(
        self, student: Student, mean: np.ndarray, std: np.ndarray, choice_noise: float
    ) -> None:
        super().__init__()
        self.student, self._choice_noise = student, choice_noise
        self.network = student.new_network()
        cameras = len(student.senses.cameras)
        self.observer = nn.Linear(cameras * FEATURES, student.input_size) if cameras else None
        heads = [(s, s.head) for s in student.slots if isinstance(s.head, GaussianHead)]
        self._columns = [s.columns.start + i for s, head in heads for i in range(head.size)]
        self._means = [s.outputs.start + i for s, head in heads for i in range(head.size)]
        self._mean, std = mean[self._columns], std[self._columns]
        self._spread = std.clip(LEAST_SPREAD * std.mean() if std.any() else 1)
        ends = [student.to_samples(each[None])[0] for each in spaces.bounds(student.action_space)]
        self._ends = [each[self._columns] for each in ends]

    def forward(self, rows: Examples, rng: np.random.Generator, precision: torch.dtype) -> Loss:
        network, student, like = self.network, self.student, self.network.output.bias
        observation = student.standardise(rows.observation)
        state = like.new_tensor(observation[:, student.seen])
        images = [disturbed(each, rng, like.device) for each in rows.frames]
        is_rounded = precision != torch.float32
        with torch.autocast(like.device.type, precision) if is_rounded else nullcontext():
            features = network.encode(state, images)
            hidden = network.trunk(features)
        outputs = network.output(hidden.float()).view(-1, student.step_outputs)
        loss = self._cloning_loss(outputs, rows.labels)
        if self.observer is None:
            return loss
        # This gives the convolutions far more to go on than the actions alone do.
        told = self.observer(features[:, : self.observer.in_features])
        error = smooth_l1_loss(told, like.new_tensor(observation), beta=BETA)
        return loss._replace(value=loss.value + OBSERVATION_WEIGHT * error)

    def _cloning_loss(self, outputs: Tensor, labels: np.ndarray) -> Loss:
        """`outputs` has a row for each step of each chunk."""
        flat = labels.reshape(len(outputs), -1)
        known, samples = ~np.isnan(flat[:, 0]), self.student.to_samples(np.nan_to_num(flat))
        wanted = samples[:, self._columns]
        error = outputs[:, self._means] - outputs.new_tensor((wanted - self._mean) / self._spread)
        # Actions are clipped, so an output beyond the bound at which its label lies is no error.
        least = np.where(wanted <= self._ends[0], 0, -np.inf)
        most = np.where(wanted >= self._ends[1], 0, np.inf)
        error = error.clamp(outputs.new_tensor(least), outputs.new_tensor(most))
        each = smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=BETA).sum(1)
        for slot in self.student.slots:
            if isinstance(slot.head, CategoricalHead):
                chosen = outputs.new_tensor(samples[:, slot.columns.start]).long()
                each = each + cross_entropy(
                    outputs[:, slot.outputs], chosen, reduction="none",
                    label_smoothing=self._choice_noise,
                )  # fmt: skip
        value = each @ outputs.new_tensor(known / (known.sum() * flat.shape[1]))
        return Loss(value, error[:: labels.shape[1]].detach().square().mean(0))

    def as_student(self, square_error: np.ndarray) -> Student:
        """Return the policy as it is now, whose σ is the root of this error."""
        old = self.student
        student = Student(old.task, old.architecture, self.network.arrays() | old.statistics())
        weight, bias = student.output_layer()
        weight[..., self._means] *= self._spread
        bias[..., self._means] = self._mean + self._spread * bias[..., self._means]
        weight[..., student.log_std_outputs()] = 0
        student.set_log_std(np.log(self._spread * np.sqrt(square_error + LEAST_ERROR)))
        return student
