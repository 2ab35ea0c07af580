# Two convolutions with pooling, which score 0.916 in Fashion-MNIST's own list of results.
# The files come with `apt install dataset-fashion-mnist`.
dataset:
  type: IDX
  images: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  test_images: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  test_labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  validation_pct: 5
epochs: 6
batch_size: 128
monitor: accuracy
model:
  layers:
    - {type: Reshape, shape: [28, 28, 1]}
    - {type: Conv2D, nout: 32, size: 3, padding: same, activation: relu}
    - MaxPool2D
    - {type: Conv2D, nout: 64, size: 3, padding: same, activation: relu}
    - MaxPool2D
    - Flatten
    - {type: Dropout, rate: 0.3}
    - {type: Dense, nout: 128, activation: relu}
    - {type: Dropout, rate: 0.3}
    - Dense
  cost: CrossEntropy
  learning_rule:
    type: Nadam
    learning_rate: {type: CosineDecay, rate: 4e-3, warmup: 0.05}
