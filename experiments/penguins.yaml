# A whole experiment: the model, and everything else, follows from the table.
dataset: {type: Table, path: ../datasets/penguins.csv, target: species}
