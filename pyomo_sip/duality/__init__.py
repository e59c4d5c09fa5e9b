"""The closed-cone test of strong duality, and its report."""
