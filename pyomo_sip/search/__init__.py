"""The worst points of a family on its domain: sampled, in closed form, or by intervals."""
