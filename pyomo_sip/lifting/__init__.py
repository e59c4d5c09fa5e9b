"""From a convex statement to linear conic ones, and from their outcomes back."""
