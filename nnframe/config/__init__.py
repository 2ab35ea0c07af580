"""Experiment files: YAML text and overrides to plain data, with line numbers, and back."""
