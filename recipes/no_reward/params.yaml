# The settings of the pipeline in dvc.yaml. docs/settings.md in demograft lists every key.
# This study curates and imitates your own demonstrations, and never reads a reward to do so.
format_version: 1

env: null                 # with none, nothing is simulated and the report has no returns
env_args: {}              # Gymnasium's constructor arguments
device: cpu               # or cuda, for the gradients; physics stays on the CPU
seeds: [0, 1, 2]          # each experiment is trained with each

stages:                   # [demos] switches a stage on, and [] off
  load: [demos]           # demonstrations from files
  record: []              # or from the policies of a `record` section
  augment: []             # teacher, augment and profile
  render: []              # [frames] draws camera frames, by a `render` section
  video: []               # [episodes] makes videos, by a `video` section

load:
  files: []               # each within data/raw
  confidence: null        # a CSV of episode ratings, or a file with a label for each row
  shift_actions: null     # n: row i+n holds row i's action; null stops at a shifted file
  keys: {}                # the files' own names, as in {action: torque}
  accept_mismatch: false  # true loads a file even if it disagrees with the simulator

score:
  method: agreement       # with ratings: labels, or classifier

select:                   # each selection NAME can be given as demos.NAME or scores.NAME
  all:
    held_out: 0.2         # of the sound episodes; the same ones in each selection
  good:
    held_out: 0.2
    min_quality: 0.5      # also: best, drop, successful, trim_idle and until_success

# An experiment depends on what it is `given` alone. Its other keys are its algorithm's settings.
experiments:
  bc:
    algorithm: bc
    given: demos.all
    curve_points: 0
  weighted_bc:
    algorithm: bc
    given: scores.all
    curve_points: 0
  selected_bc:
    algorithm: bc
    given: demos.good
    curve_points: 0
  2iwil:                  # which needs a simulator
    algorithm: 2iwil
    given: scores.all
    steps: 400000         # simulator steps

evaluate:
  episodes: 20
  seed: 0                 # episode i starts as Gymnasium's reset(seed=seed + i)
  stochastic: false
