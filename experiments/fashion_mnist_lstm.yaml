# An LSTM that reads each image row by row: 28 steps of 28 pixels.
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
    - {type: LSTM, nout: 128}
    - Dense
  cost: CrossEntropy
  learning_rule:
    type: Nadam
    learning_rate: {type: CosineDecay, rate: 8e-3, warmup: 0.05}
