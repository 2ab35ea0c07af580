# A mixture-density net (Bishop, 1994), with a cost and a metric from the file beside this one.
dataset: mixture.py:TwoBranches
epochs: 10
batch_size: 128
metrics: [mixture.py:NearMode]
model:
  layers:
    - {type: Dense, nout: 64, activation: gelu}
    - {type: Dense, nout: 64, activation: gelu}
    - {type: Dense, nout: 15}       # a logit, a mean and a spread for each of five components
  cost: mixture.py:MixtureLikelihood
  learning_rule:
    type: Adam
    learning_rate: {type: CosineDecay, rate: 1e-2, warmup: 0.05}
    clip_norm: 1
