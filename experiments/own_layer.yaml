# A layer of your own, from the file beside this one. Its gradients are checked before training.
epochs: 30
batch_size: 32
dataset: {type: Table, path: ../datasets/penguins.csv, target: species}
model:
  layers:
    - {type: Dense, nout: 32, activation: relu}
    - {type: my_layers.py:Gain, start: 0.5}
    - Dense
  cost: CrossEntropy
  learning_rule: {type: Nadam, learning_rate: 1e-2}
