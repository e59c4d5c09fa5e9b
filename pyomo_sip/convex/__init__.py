"""Convex terms: what each is, its value, and how a model is shown to be convex."""
