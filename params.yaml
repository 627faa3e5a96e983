# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# From one demonstration of pushing a puck, a teacher makes a thousand, and a camera student learns.
format_version: 1

env: puck:Puck-v0         # in envs/puck.py
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0, 1]             # each experiment is trained with each

stages:                   # a list with its one word switches a stage on, and [] off
  load: [demos]           # demonstrations from files
  record: []              # or [demos], from the policies of a `record` section
  augment: [demos]        # teacher, augment and profile
  render: [frames]        # camera frames, of the demonstrations and of the augmentations
  video: [episodes]       # MP4 files of some evaluations and rollouts

load:
  files: [data/raw/puck.npz]  # each within data/raw
  confidence: null        # a file with a label for each row
  shift_actions: null     # n: row i+n holds row i's action; null stops at a shifted file
  keys: {}                # the files' own names, as in {action: torque}
  accept_mismatch: false  # true loads a file even if it disagrees with the simulator

teacher:                  # the policy that augments, which sees the whole state
  source: graft           # or bc (a clone), ppo (trained afresh) or file
  seed: 0
  graft:
    steps: 400000         # the most simulator steps; it stops once the task is solved
    hidden: [64, 64]
    critic_hidden: [64, 64]
    clone_steps: 500
    noise: 0.7            # exploring this widely teaches it to keep clear of the gutter
    curve_episodes: 16

augment:
  scenes: 1000            # whole episodes from new resets
  noise: 0.2              # σ on the executed actions; a student clones those that were meant
  min_success: 0.5        # the study stops if the teacher succeeds in a smaller share of the scenes
  rollouts: 1             # branches from each demonstration state
  horizon: episode        # or a branch's steps
  stride: 2               # branch from every nth row
  seed: 0

profile:                  # the same settings, for the report's plot of success along the way
  rollouts: 4
  horizon: episode
  stride: 8

score:
  method: rollouts        # a confidence for each demonstration row, from its branches
  gamma: 0.99

render:                   # changing these reruns neither the teacher nor augment
  cameras: [render]       # the environment's own render(), or MuJoCo cameras
  size: 48
  quality: full           # or fast, which simplifies what MuJoCo's cameras draw

# An experiment depends on what it is `given` alone. Its other keys are its algorithm's settings.
# A student sees all of the rendered cameras, unless it names some as `cameras`.
experiments:
  student:
    algorithm: bc
    given: rendered       # the demonstrations and the augmentations
    state: []             # the columns of the observation that it also sees
    steps: 1500           # gradient steps
    learning_rate: 0.004
  demo_only:              # the control: the same student, without the augmentations
    algorithm: bc
    given: rendered_demos
    state: []
    steps: 1500
    learning_rate: 0.004
  # from_resets:          # the teacher's control: the same learner, which never branches
  #   algorithm: graft
  #   given: demos
  #   reset_share: 1
  #   steps: 120000
  #   hidden: [64, 64]
  #   critic_hidden: [64, 64]
  #   clone_steps: 500
  #   noise: 0.7
  #   curve_episodes: 16

evaluate:
  episodes: 100
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false

video:
  episodes: 4
  width: 160
