type: Train
dataset:
  type: Table
  path: ../boats.csv
  target: price
  validation_pct: 20.0
  test_pct: 20.0
  seed: null
  fold: null
  test_path: null
  task: null
  drop: []
  columns: {}
  split: stratified
  weight: null
  class_weights: null
  embed: false
  separator: null
  quote: null
  header: null
  skip_rows: null
  encoding: null
  decimal: null
  day_first: null
  missing: null
  sheet: null
model:
  type: MLP
  layers:
  - type: Dense
    nout: null
    activation: null
    name: null
    trainable: true
    learning_rule: null
    constraints: {}
    learning_rate_factors: {}
    initializer: null
    bias_initializer: {type: Constant, value: 0.0}
    use_bias: true
    scale_by_fan_in: false
  cost: {type: MeanSquaredError}
  learning_rule: {type: Adam, learning_rate: 0.001, beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, weight_decay: 0.0,
    clip_value: null, clip_norm: null, lazy: true}
epochs: 2
seed: 0
batch_size: 128
backend: {type: CPU, dtype: float32, threads: null, kernels: auto, matmul: float32}
patience: null
monitor: cost
ensemble: 1
calibrate: false
gradient_check: true
init_from: null
callbacks: []
tensorboard: false
