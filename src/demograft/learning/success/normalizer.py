"""Actions as vectors of real numbers, in which one critic and one actor serve any action space."""

import numpy as np

from demograft.policies.heads import GaussianHead
from demograft.policies.policy import Policy

LEAST_SPREAD = 0.25  # of an action's column, as a share of the root mean square of all spreads
LOGIT_SCALE = 6.0  # so that a policy which samples takes its surest choice nearly always
CHOICE_NOISE_SCALE = 1.4  # at a noise of 0.3, a sure choice between two is then wrong 1 time in 20


class ActionNormalizer:
    """A continuous action is standardised by the demonstrator's own mean and spread, so that noise
    is small for an arm that hardly moves and large for a finger. A choice is one-hot."""

    def __init__(self, policy: Policy, actions: np.ndarray) -> None:
        self._policy = policy
        self._outputs = np.flatnonzero(~policy.log_std_outputs())  # the one of each feature
        self.size = len(self._outputs)
        self._choices: list[slice] = []
        low: list[np.ndarray] = []
        high: list[np.ndarray] = []
        for slot in policy.slots:
            if isinstance(head := slot.head, GaussianHead):
                low.append(head.to_sample(head.low))
                high.append(head.to_sample(head.high))
            else:
                first = sum(map(len, low))
                self._choices.append(slice(first, first + head.outputs))
                low.append(np.zeros(head.outputs))
                high.append(np.ones(head.outputs))
        self._continuous = np.ones(self.size, bool)
        for choice in self._choices:
            self._continuous[choice] = False
        raw = self._unscaled(actions) * self._continuous
        typical = np.sqrt(raw.var(0).sum() / max(1, self._continuous.sum())) or 1.0
        self._mean = raw.mean(0)
        self._spread = np.where(self._continuous, raw.std(0).clip(LEAST_SPREAD * typical), 1)
        self.low, self.high = (self._scaled(np.concatenate(each)) for each in (low, high))
        self.noise_scale = np.where(self._continuous, 1, CHOICE_NOISE_SCALE)

    def _unscaled(self, actions: np.ndarray) -> np.ndarray:
        samples, parts = self._policy.to_samples(actions), []
        for slot in self._policy.slots:
            own, continuous = samples[:, slot.columns], isinstance(slot.head, GaussianHead)
            parts.append(own if continuous else own == np.arange(slot.head.outputs))
        return np.hstack(parts, dtype=np.float32)

    def _scaled(self, raw: np.ndarray) -> np.ndarray:
        return ((raw - self._mean) / self._spread).astype(np.float32)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        return self._scaled(self._unscaled(actions))

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return the nearest actions that the task allows."""
        outputs = np.zeros((len(features), self._policy.slots[-1].outputs.stop), np.float32)
        outputs[:, self._outputs] = self._mean + self._spread * features
        heads = [(slot.head, outputs[:, slot.outputs]) for slot in self._policy.slots]
        actions = [head.to_action(head.sample(own, None)) for head, own in heads]
        return np.hstack(actions, dtype=np.float32)

    def choose(self, features: np.ndarray) -> np.ndarray:
        """Make each choice one-hot, in place."""
        for choice in self._choices:
            own = features[:, choice]
            own[:] = own.argmax(1, keepdims=True) == np.arange(own.shape[1])
        return features

    def to_policy(self, layers: dict[str, np.ndarray], noise: float) -> Policy:
        """Return the policy of a network that gives features. Its last layer takes in the scaling,
        so that it is an ordinary policy."""
        policy, gain = self._policy.copy(), np.where(self._continuous, self._spread, LOGIT_SCALE)
        weight, bias = policy.last("weight"), policy.last("bias")
        policy.weights |= {k: each.copy() for k, each in layers.items() if k not in (weight, bias)}
        policy.weights[weight][:, self._outputs] = layers[weight] * gain
        policy.weights[bias][self._outputs] = layers[bias] * gain + self._mean
        policy.set_log_std(np.log(noise * self._spread[self._continuous], dtype=np.float32))
        return policy
