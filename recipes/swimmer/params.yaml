# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This is the quick Swimmer study, on one good and two poor demonstrators.
format_version: 1

env: Swimmer-v5
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0, 1, 2]          # each experiment is trained with each

stages:                   # [demos] switches a stage on, and [] off
  load: [demos]           # demonstrations from files
  record: []              # or from the policies of a `record` section
  augment: [demos]        # teacher, augment, profile and score
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

load:
  files: [data/raw/swimmer_mixture.parquet]  # each within data/raw
  confidence: null        # a file with a label for each row
  shift_actions: null     # n: row i+n holds row i's action; null stops at a shifted file
  keys: {}                # the files' own names, as in {action: torque}
  accept_mismatch: false  # true loads a file even if it disagrees with the simulator

teacher:                  # the policy that augments
  source: bc              # bc (cloned from all rows), ppo (trained afresh) or file
  policy: null            # with `source: file`: ours, Stable-Baselines3's or Spinning Up's
  statistics: null        # its VecNormalize file, where the names do not pair the two
  seed: 0
  bc: {steps: 1500, noise: 0.3}  # noise: σ of its actions, where the bounds are ±1
  ppo: {steps: 400000}

augment:
  rollouts: 10            # from each distinct state
  horizon: 50             # steps, or `episode`
  stride: 2               # start from every nth row
  first_action: demo      # or policy
  seed: 0

profile:                  # the same settings, for the report's whole-episode plot
  rollouts: 2
  horizon: episode
  stride: 100

score:
  method: rollouts        # or rewards; with labels: labels, classifier or classifier_rollouts
  gamma: 0.99             # the discount on the returns of the rows that follow

# `given` is task, demos, or scores (the demonstrations with their scores). An experiment depends
# on that alone. Its other keys are its algorithm's settings.
experiments:
  bc:
    algorithm: bc
    given: demos
    steps: 1500           # gradient steps
    curve_points: 0
  weighted_bc:
    algorithm: bc
    given: scores
    steps: 1500
    curve_points: 0
  graft:
    algorithm: graft
    given: scores
    steps: 300000         # simulator steps
    clone_steps: 1500
    curve_points: 5
  ppo:                    # the same PPO, from scratch
    algorithm: ppo
    given: task
    steps: 300000
    curve_points: 5

evaluate:
  episodes: 10
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
