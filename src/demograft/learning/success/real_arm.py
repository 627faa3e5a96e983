"""Training for a real arm, whose readings are noisy and whose actions come late."""

from demograft.learning.run import Run
from demograft.learning.settings import Part
from demograft.policies.controller import Controller
from demograft.rollouts.settings import Delay, NoiseLevel
from demograft.rollouts.windows import Windows, noisy_sensor, true_observation
from demograft.simulation.simulator import Simulator


class RealArmKeys(Part):
    """They hold in training and in its tests. `variants` adds other dynamics."""

    observation_noise: NoiseLevel = 0.0  # σ in the observation's own units, as `evaluate` adds it
    action_delay: Delay = 0  # each action takes effect so many steps after it is chosen

    def windows(self, run: Run, simulator: Simulator, policy: Controller) -> Windows:
        level = self.observation_noise
        sensor = noisy_sensor(run.task, level, run.rng) if level else true_observation
        return Windows(simulator, policy, sensor, self.action_delay)
