format_version: 1
env: Hopper-v5
env_args: {max_episode_steps: 6}
device: cpu
seeds: [0, 1]
stages: {load: [demos], record: [], augment: [demos], video: [episodes]}
variants:
  heavy: [{mass: [2, 3]}, {crippled: [foot_joint]}]
load: {files: [data/raw/demos], confidence: null, shift_actions: null, keys: {}}
teacher: {source: bc, policy: null, seed: 0, bc: {steps: 50, noise: 0.3}, ppo: {}}
augment: {rollouts: 2, horizon: 3, stride: 1, first_action: demo, seed: 0}
profile: {rollouts: 1, horizon: episode, stride: 4}
score: {method: rollouts, gamma: 0.99}
experiments:
  graft: {algorithm: graft, given: scores, steps: 5000, clone_steps: 50}
  sac: {algorithm: sac, given: task, steps: 500, variants: heavy}
evaluate:
  episodes: 2
  seed: 0
  stochastic: false
  observation_noise: [0.1]
  variants: [heavy]
  hooks: [gait_phase]
video: {episodes: 2, seconds: 1}
