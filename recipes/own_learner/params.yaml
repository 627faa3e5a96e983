# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This study brings its own learner, envs/sb3_sac.py. It needs: pip install stable-baselines3
format_version: 1

env: Pendulum-v1
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients of demograft's own learners
seeds: [0]                # runs differ: add seeds before you conclude anything

stages:                   # [demos] switches a stage on, and [] off
  load: []
  record: []
  augment: []
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

experiments:
  sb3_sac:
    algorithm: sb3_sac:learn  # module:function
    given: task
    steps: 8000           # simulator steps; the keys below reach the function as job.settings
    learning_rate: 0.001
    batch_size: 128
    policy_kwargs: {net_arch: [64, 64]}
    device: cpu
  sac:                    # demograft's, for the same steps
    algorithm: sac
    given: task
    steps: 8000
    simulations: 8

evaluate:
  episodes: 20
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
