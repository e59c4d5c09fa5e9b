"""The finite master, the one loop around it, and Newton's polish. Nothing here is trusted."""
