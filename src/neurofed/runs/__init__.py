"""A run folder: its files, its logs and its results."""
