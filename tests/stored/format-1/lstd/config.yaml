env: probes:TwoStates-v0
env_kwargs: {}
wrappers: []
max_episode_steps:
frame_stack: 1
atari:
  native: true
  noop_max: 30
  life_loss_ends_bootstrap: true
algo: lstd
preset:
steps: 960
episodes:
until_return:
seed: 0
gamma: 0.9
clip_rewards: false
n_step: 1
double: false
dueling: true
loss: squared
network: mlp
hidden_sizes:
- 128
- 128
layer_norm: true
normalize_observations: true
learning_rate: 0.004
batch_size: 256
samples_per_step: 16.0
warmup_steps: 0
optimizer:
  kind: adam
  schedule: linear
  normalize: false
  average: false
  epsilon: 1e-08
  final_rate_share: 0.05
  decay_steps: 100000
  max_gradient_norm: 10.0
replay:
  enabled: true
  capacity: 100000
target_network:
  enabled: true
  period_updates: 16
exploration:
  kind: schedule
  start: 1.0
  end: 0.05
  decay_steps: 10000
model: linear
head: action-out
features:
  kind: table
  bins: 8
  tilings: 8
  width: 0.6666666666666666
  degree: 3
  bounds: []
  rescale: false
  constant: false
  joint: false
initial_weights:
policy: uniform
behaviour:
targets: bootstrap
trace_decay: 0.0
view: backward
trace: accumulating
offline: false
correction_rate: 0.004
solver:
  kind: least-squares
  ridge: 0.001
  rule: average
averager:
  trees: 20
  samples: 5
schedules_count: steps
round_steps: 10000
max_iterations: 20
actors: 0
envs_per_actor: 16
chunk_length: 3
window_steps: 96
broadcast_period_updates:
device: auto
precision: auto
learner_threads:
eval:
  episodes: 2
  every_steps:
  envs: 16
  epsilon: 0.0
  max_episode_steps:
checkpoint:
  every_steps: 100000
  every_seconds: 120.0
  retain_steps: 10000000
log_every_steps: 480
log_every_episodes:
