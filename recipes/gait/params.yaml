# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This study has no demonstrations: it sets ATD3 with gait rewards beside TD3 without.
format_version: 1

env: Walker2d-v5
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0]                # runs differ widely: add seeds before you conclude anything

stages:                   # [demos] switches a stage on, and [] off
  load: []
  record: []
  augment: []
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

experiments:
  td3:
    algorithm: td3
    given: task
    steps: 500000         # simulator steps
    n_step: 5
    saturation_weight: 0.1
    value_bias_states: 64
  atd3_gait:
    algorithm: atd3
    given: task
    steps: 500000
    n_step: 5
    saturation_weight: 0.1
    value_bias_states: 64
    # The paper's choice. docs/methods.md in demograft lists all eleven.
    rewards: [default, standing_still, gait_count, left_heel_strike, crossed_gait]
    encoder: mlp          # or gru, for ATD3-RNN, or cnn
    impedance: false

evaluate:                 # always by the task's own reward
  episodes: 20
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
  observation_noise: [0.05, 0.1, 0.2, 0.4]  # σ on the joint readings
  gait_reference: null    # a CSV of human joint angles in data/raw; null is an approximation
