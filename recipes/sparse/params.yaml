# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# From your demonstrations of a task that defines success, a teacher makes a camera student's data.
format_version: 1

env: Swimmer-v5           # init puts your task here
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0]                # each experiment is trained with each

stages:                   # a list with its one word switches a stage on, and [] off
  load: [demos]           # demonstrations from files
  record: []              # or [demos], from the policies of a `record` section
  augment: [demos]        # teacher, augment and profile
  render: [frames]        # camera frames, of the demonstrations and of the augmentations
  video: []               # [episodes] makes MP4 files, by a `video` section

load:
  files: []               # each within data/raw
  confidence: null        # a file with a label for each row
  shift_actions: null     # n: row i+n holds row i's action; null stops at a shifted file
  keys: {}                # the files' own names, as in {action: torque}
  accept_mismatch: false  # true loads a file even if it disagrees with the simulator

teacher:                  # the policy that augments, which sees the whole state
  source: graft           # or bc (a clone), ppo (trained afresh) or file
  seed: 0
  graft:
    objective: success    # whatever else the reward pays for
    steps: 600000         # the most simulator steps; it stops once the task is solved
    curve_episodes: 16

augment:
  scenes: 1000            # whole episodes from new resets
  noise: auto             # or σ, on the executed actions; a student clones those that were meant
  min_success: 0.5        # the study stops if the teacher succeeds in a smaller share of the scenes
  rollouts: 1             # branches from each demonstration state
  horizon: episode        # or a branch's steps
  stride: 1               # branch from every nth row
  seed: 0

profile:                  # the same settings, for the report's plot of success along the way
  rollouts: 4
  horizon: episode
  stride: 1

score:
  method: rollouts        # a confidence for each demonstration row, from its branches
  gamma: 0.99

render:                   # changing these reruns neither the teacher nor augment
  cameras: [render]       # the environment's own render(), or MuJoCo cameras
  size: 64
  quality: fast           # or full, which equals the environment's own frames

# An experiment depends on what it is `given` alone. Its other keys are its algorithm's settings.
# A student sees all of the rendered cameras, unless it names some as `cameras`.
experiments:
  student:
    algorithm: bc
    given: rendered       # the demonstrations and the augmentations
    state: []             # the columns of the observation that it also sees
    steps: 5000           # gradient steps
  demo_only:              # the control: the same student, without the augmentations
    algorithm: bc
    given: rendered_demos
    state: []
    steps: 5000
  # from_resets:          # the teacher's control: the same learner, which never branches
  #   algorithm: graft
  #   given: demos
  #   reset_share: 1
  #   objective: success
  #   steps: 600000
  #   curve_episodes: 16

evaluate:
  episodes: 100
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
