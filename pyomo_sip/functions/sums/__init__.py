"""Long sums of waves or of orthogonal polynomials, which a proof encloses as one function."""
