"""Noise, its accounting, and masks: maths on arrays, with no torch and no network."""
