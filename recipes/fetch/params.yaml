# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# An arm has to carry a block to a goal. First run: pip install gymnasium-robotics==1.4.2
format_version: 1

env: FetchPickAndPlace-v4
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
  policies: ["scripted:0.4"]  # a script, with Gaussian noise of that σ on its actions
  episodes: 20
  seed: 10000             # apart from the evaluation's

experiments:
  goal_bc:
    algorithm: goal_bc
    given: demos
    relative_goals: true
    curve_points: 0
  her:
    algorithm: her        # or goal_gail
    given: demos
    steps: 300000         # simulator steps
    hidden: [128, 128, 128]
    critic_hidden: [128, 128, 128]
    gamma: 0.95
    relative_goals: true
    random_actions: 0.05
    demo_batch_size: 32
    clone_weight: 0.5     # the actor also clones the demonstrated actions that seem better
    reset_share: 0.7      # the other episodes start from a demonstration's state

evaluate:
  episodes: 100
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
  hooks: [fetch_phase]
