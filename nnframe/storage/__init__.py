"""Files that are whole or absent: atomic writes, checksummed tensors, the run directory."""
