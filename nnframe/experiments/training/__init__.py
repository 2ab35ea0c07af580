"""`Train`: from its settings, through the training step, to the files of a run."""
