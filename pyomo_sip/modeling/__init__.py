"""What a user writes: Index, ForAll, Measure, integral, Function and cones."""
