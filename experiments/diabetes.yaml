# A regression with a model of your own. Scores are in the target's units.
dataset: {type: Table, path: ../datasets/diabetes.csv, target: progression}
epochs: 200
patience: 20
batch_size: 32
model:
  layers:
    - {type: Dense, nout: 32, activation: tanh}
    - {type: Dropout, rate: 0.2}
    - Dense
  cost: Huber
  learning_rule: {type: AdamW, learning_rate: 1e-3}
