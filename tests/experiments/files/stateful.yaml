# A run in which everything has state that a resume must bring back.
dataset: {type: UniformRandom, ntrain: 320, ntest: 20, nin: 6, nout: 3, validation_pct: 25}
epochs: 6
batch_size: 16
patience: 1000
model:
  layers:
    - {type: Dense, nout: 16, activation: relu}
    - BatchNorm
    - Dropout
    - type: stateful.py:Restless
      learning_rule:
        type: stateful.py:Sluggish
        learning_rate: {type: ReduceOnPlateau, rate: 0.1, factor: 0.9, patience: 0}
    - Dense
  learning_rule: {type: Nadam, learning_rate: {type: OneCycle, rate: 0.02, steps: 90}}
