# A GPT of 0.8 million parameters that predicts a text's next character: 2,000 steps of 12 x 64.
# Name a text with dataset.path=FILE, and then try `nnframe generate` on the run.
dataset:
  type: Text
  path: book.txt
  steps: 64
  epoch_rows: 6000
  validation_pct: 10
  test_pct: 0
epochs: 4
batch_size: 12
model:
  layers:
    - {type: Embedding, size: 256, nout: 128}  # It has room for 256 different characters.
    - {type: Transformer, depth: 4, heads: 4, causal: true}
    - Dense
  cost: CrossEntropy
  learning_rule:
    type: AdamW
    learning_rate: {type: CosineDecay, rate: 3e-3, warmup: 0.05, final: 1e-4}
    beta2: 0.99
    weight_decay: 0.1
    exclude_from_weight_decay: [bias, output_bias, gain]
    clip_norm: 1.0
