"""Derivatives and integrals of forms in the coordinates of an index."""
