"""From a compiled model back to Pyomo: its grid, its dual, and the expressions in them."""
