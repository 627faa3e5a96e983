# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This study learns to push a puck around a gutter, from one demonstration and a sparse reward.
format_version: 1

env: puck:Puck-v0         # in envs/puck.py
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0, 1, 2]          # each experiment is trained with each

stages:                   # [demos] switches a stage on, and [] off
  load: [demos]           # demonstrations from files
  record: []              # or from the policies of a `record` section
  augment: []             # stored rollouts; graft branches as it trains, and does without them
  video: []               # [episodes] draws them, by a `video` section

load:
  files: [data/raw/puck.npz]  # each within data/raw
  confidence: null        # a file with a label for each row
  shift_actions: null     # n: row i+n holds row i's action; null stops at a shifted file
  keys: {}                # the files' own names, as in {action: torque}
  accept_mismatch: false  # true loads a file even if it disagrees with the simulator

# `given` is task, demos, or scores (the demonstrations with their scores). An experiment depends
# on that alone. Its other keys are its algorithm's settings.
experiments:
  bc:
    algorithm: bc
    given: demos
    steps: 1500           # gradient steps
    curve_points: 0
  graft:
    algorithm: graft
    given: demos
    steps: 120000         # the most simulator steps; it stops once the task is solved
    curve_episodes: 16
  from_resets:            # the control: the same learner, which never branches
    algorithm: graft
    given: demos
    steps: 120000
    curve_episodes: 16
    reset_share: 1

evaluate:
  episodes: 100
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
