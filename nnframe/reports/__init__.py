"""Pages, plots and comparisons, made from plain data."""
