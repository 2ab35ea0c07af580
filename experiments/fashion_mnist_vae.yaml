# A variational autoencoder (Kingma and Welling, 2014). Its cost is the negative ELBO, in nats.
# The file comes with `apt install dataset-fashion-mnist`.
dataset:
  type: vae.py:Pixels
  x: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  validation_pct: 5
  test_pct: 10
epochs: 10
batch_size: 128
model:
  layers:
    - {type: Dense, nout: 256, activation: relu}
    - {type: Dense, nout: 32}       # a mean and a log variance for each of 16 dimensions
    - vae.py:Sample
    - {type: Dense, nout: 256, activation: relu}
    - Dense                         # a logit for each pixel
  cost: vae.py:Bernoulli
  learning_rule:
    type: Adam
    learning_rate: {type: CosineDecay, rate: 4e-3, warmup: 0.05}
