"""Models that are not convex: local solves whose feasibility is proved, and global ones through SCIP."""
