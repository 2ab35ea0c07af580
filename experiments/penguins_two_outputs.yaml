# One graph predicts a class and a value. Each output is named after its column.
dataset: {type: Table, path: ../datasets/penguins.csv, target: [species, body_mass_g]}
epochs: 20
batch_size: 32
model:
  type: Graph
  nodes:
    trunk:
      inputs: x       # the whole row
      layers:
        - {type: Dense, nout: 64, activation: gelu}
        - {type: Dense, nout: 64, activation: gelu}
    species: {inputs: trunk, layers: [Dense]}
    body_mass_g: {inputs: trunk, layers: [Dense]}
  costs: {species: CrossEntropy, body_mass_g: Huber}
  cost_weights: {species: 0.5}
  learning_rule:
    type: Adam
    learning_rate: {type: CosineDecay, rate: 1e-2}
