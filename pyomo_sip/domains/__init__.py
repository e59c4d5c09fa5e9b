"""Index sets: what a user writes, and the geometry that the solver samples, projects on and splits."""
