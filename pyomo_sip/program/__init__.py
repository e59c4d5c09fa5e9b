"""The compiled problem, its points and what is known of it, as plain data."""
