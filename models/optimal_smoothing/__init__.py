"""Optimal randomized smoothing for torch classifiers."""
