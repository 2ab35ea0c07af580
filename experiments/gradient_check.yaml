# The gradient check alone, on made-up data. For a classic check, add method=sampled.
type: GradientChecker
dataset: {type: UniformRandom, ntrain: 1000, ntest: 100, nin: 10, nout: 5}
model:
  layers:
    - {type: Dense, nout: 64, activation: relu}
    - {type: Dropout, rate: 0.1}
    - Dense
  cost: CrossEntropy
