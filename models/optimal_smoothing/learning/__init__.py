"""`learn`: training a map from noisy inputs to shifts, with the classifier frozen."""
