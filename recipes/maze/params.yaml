# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# A ball has to reach goals in a maze. First run: pip install gymnasium-robotics==1.4.2
format_version: 1

env: PointMaze_UMaze-v3
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0]                # runs differ: add seeds before you conclude anything

stages:                   # [demos] switches a stage on, and [] off
  load: []
  record: [demos]
  augment: []
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

record:
  policies: ["scripted:3"]  # a script, with Gaussian noise of that σ on its actions
  episodes: 20
  seed: 10000             # apart from the evaluation's

experiments:
  goal_bc:
    algorithm: goal_bc
    given: demos
  goal_gail:
    algorithm: goal_gail
    given: demos
    steps: 50000          # simulator steps
    goal_reward: environment
    discriminator_hidden: [64, 64]
  her:
    algorithm: her
    given: task
    steps: 100000
    strategy: future      # or none, to see what the relabelling adds

evaluate:
  episodes: 100
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
