"""From what a user wrote to functions of indices: expressions, their unknowns, and domains."""
