type: Train
dataset:
  type: Table
  path: ../orders.csv
  target: returned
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
  embed: true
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
  - type: PiecewiseLinear
    columns: [1, 3]
    nout: 2
    pieces: 4
    name: null
    trainable: true
    learning_rule: null
    constraints: {}
    learning_rate_factors: {}
    initializer: {type: Constant, value: 0.0}
  - type: ColumnEmbedding
    columns: [0]
    sizes: [37]
    nout: 2
    name: null
    trainable: true
    learning_rule: null
    constraints: {}
    learning_rate_factors: {}
    initializer: {type: Normal, mean: 0.0, std: 0.05}
  - type: Scale
    name: null
    trainable: true
    learning_rule: null
    constraints: {}
    learning_rate_factors: {}
  - type: Dense
    nout: 4
    activation: mish
    name: null
    trainable: true
    learning_rule: null
    constraints: {}
    learning_rate_factors: {}
    initializer: null
    bias_initializer: {type: Constant, value: 0.0}
    use_bias: true
    scale_by_fan_in: true
  - type: Dropout
    rate: 0.1
    name: null
    trainable: true
    learning_rule: null
    constraints: {}
    learning_rate_factors: {}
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
  cost: {type: CrossEntropy, label_smoothing: 0.05, class_weights: null}
  learning_rule:
    type: AdamW
    learning_rate: {type: CosineCycles, rate: 0.05, cycles: 4, steps: null}
    beta1: 0.9
    beta2: 0.999
    epsilon: 1.0e-08
    weight_decay: 0.01
    clip_value: null
    clip_norm: null
    lazy: true
epochs: 3
seed: 0
batch_size: 16
backend: {type: CPU, dtype: float32, threads: null, kernels: auto, matmul: float32}
patience: null
monitor: cost
ensemble: 2
calibrate: true
gradient_check: true
init_from: null
callbacks: []
tensorboard: false
