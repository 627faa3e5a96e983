# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This study has no demonstrations: it compares two discounts for PPO.
format_version: 1

env: Swimmer-v5
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0, 1, 2]          # each experiment is trained with each

stages:                   # [demos] switches a stage on, and [] off
  load: []
  record: []
  augment: []
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

experiments:
  ppo:
    algorithm: ppo
    given: task
    steps: 400000         # simulator steps
  far_sighted:
    algorithm: ppo
    given: task
    steps: 400000
    gamma: 0.9999
    gae_lambda: 0.98
    simulations: 16
    round_steps: 256
    epochs: 6
    noise: 1.0

evaluate:
  episodes: 20
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
