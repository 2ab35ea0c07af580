# The 256-128-100 MLP of Fashion-MNIST's own list of results, where it scores 0.8833.
# The files come with `apt install dataset-fashion-mnist`.
dataset:
  type: IDX
  images: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  test_images: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  test_labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  validation_pct: 5
epochs: 10
batch_size: 128
monitor: accuracy
model:
  layers:
    - Flatten
    - {type: Dense, nout: 256, activation: relu}
    - {type: Dense, nout: 128, activation: relu}
    - {type: Dense, nout: 100, activation: relu}
    - Dense
  cost: CrossEntropy
  learning_rule:
    type: Nadam
    learning_rate: {type: CosineDecay, rate: 2e-3, warmup: 0.05}
