"""The compiled problem, as plain data, and its transposition."""
