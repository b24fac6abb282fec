"""Classifying 2D slices in class folders."""
