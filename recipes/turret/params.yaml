# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This study brings its own task, envs/turret.py, whose actions are discrete and continuous.
format_version: 1

env: turret:Turret-v0
env_args: {}              # the constructor's arguments, as in {radius: 0.1}
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0, 1, 2]          # each experiment is trained with each

stages:                   # [demos] switches a stage on, and [] off
  load: [demos]           # demonstrations from files
  record: []              # or from the policies of a `record` section
  augment: [demos]        # teacher, augment, profile and score
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

load:
  files: [data/raw/steady.npz, data/raw/hasty.npz]  # written by demonstrate.py
  confidence: null        # a file with a label for each row
  shift_actions: null     # n: row i+n holds row i's action; null stops at a shifted file
  keys: {}                # the files' own names, as in {action: torque}
  accept_mismatch: false  # true loads a file even if it disagrees with the simulator

teacher:                  # the policy that augments
  source: bc
  bc: {steps: 1500, noise: 0.3}  # noise: σ of its aim, where the bounds are ±1

augment:
  rollouts: 10            # from each distinct state
  horizon: 50             # steps, or `episode`
  stride: 1               # start from every nth row

profile:                  # the same settings, for the report's whole-episode plot
  rollouts: 10
  horizon: episode
  stride: 20

score:
  method: rollouts
  gamma: 0                # the rollouts reach the end of these short episodes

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
    given: scores
    objective: return     # by PPO, whose keys follow
    steps: 120000         # simulator steps
    clone_steps: 1500
    simulations: 128      # short rounds, for short episodes
    round_steps: 16
    minibatches: 4
    gae_lambda: 0.9
    noise: 0.3
    curve_episodes: 50
  ppo:                    # the same PPO, from scratch
    algorithm: ppo
    given: task
    steps: 120000
    simulations: 128
    round_steps: 16
    minibatches: 4
    gae_lambda: 0.9
    curve_episodes: 50

evaluate:
  episodes: 200           # each has one target, so the success rate is the share of targets hit
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
