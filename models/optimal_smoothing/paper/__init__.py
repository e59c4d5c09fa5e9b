"""The paper's own models and schemes: (7), (8), Shepard interpolation, and their repair on a ball."""
