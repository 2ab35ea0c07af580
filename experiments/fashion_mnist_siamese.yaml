# A siamese net: one tower encodes two images, and their distance says if they are of one class.
# The files come with `apt install dataset-fashion-mnist`.
dataset:
  type: siamese.py:Pairs
  x: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  y: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  validation_pct: 5
  test_pct: 10
epochs: 15
batch_size: 128
model:
  type: Graph
  nodes:
    a:
      inputs: left
      layers:
        - type: Sequential
          name: tower
          layers:
            - {type: Dense, nout: 256, activation: relu}
            - {type: Dense, nout: 128, activation: relu}
            - {type: Dense, nout: 16}
    b: {inputs: right, layers: [{type: Shared, layer: tower}]}
    same: {inputs: [a, b], layers: [siamese.py:Closeness]}
  costs: {same: BinaryCrossEntropy}
  learning_rule:
    type: Adam
    learning_rate: {type: CosineDecay, rate: 3e-3, warmup: 0.05}
