"""Counts, metrics and statistics."""
