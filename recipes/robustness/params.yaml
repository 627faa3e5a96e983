# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# HalfCheetah trains with one joint of its front leg crippled, and is then tried with others.
format_version: 1

env: HalfCheetah-v5
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0]                # runs differ widely: add seeds before you conclude anything

stages:                   # [demos] switches a stage on, and [] off
  load: []
  record: []
  augment: []
  render: []              # [frames] draws camera frames, by a `render` section
  video: [episodes]       # without OpenGL, this only says what to install

variants:                 # also mass, damping and friction, as in {mass: [0.75, 1, 1.25]}
  training:
    - {crippled: [fthigh]}
    - {crippled: [fshin]}
    - {crippled: [ffoot]}
  moderate:
    - {crippled: [bthigh]}
    - {crippled: [bshin]}
    - {crippled: [bfoot]}
  extreme:
    - {crippled: [bthigh, fthigh]}
    - {crippled: [bshin, fshin]}
    - {crippled: [bfoot, ffoot]}

experiments:
  saccm:
    algorithm: context_sac
    mode: saccm           # or tesac, ccm or satesac
    given: task
    variants: training
    steps: 200000         # simulator steps, over all the variants
  sac:
    algorithm: sac
    given: task
    variants: training
    steps: 200000
    episode_steps: 200    # as context_sac's

evaluate:
  episodes: 10            # of the nominal task, and of each variant
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
  variants: [training, moderate, extreme]
  hooks: [gait_phase]     # or your own, as module:Class with the module in envs/

video:
  episodes: 4             # side by side
  seconds: 4
