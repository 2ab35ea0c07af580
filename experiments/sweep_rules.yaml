# Which rule trains this network best? Each is tried at four rates, since no one rate is fair to all.
type: Sweep
experiment:
  dataset: {type: Table, path: ../datasets/diabetes.csv, target: progression}
  epochs: 30
  batch_size: 32
  model:
    layers:
      - {type: Dense, nout: 32, activation: tanh}
      - Dense
vary:
  model.learning_rule: [SGD, Momentum, Adam, Nadam]
  model.learning_rule.learning_rate: [1e-4, 1e-3, 1e-2, 1e-1]
seeds: 3
