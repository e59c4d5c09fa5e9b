"""Semi-infinite conic linear programming inside Pyomo."""
