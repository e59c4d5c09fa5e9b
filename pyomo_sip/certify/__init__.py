"""From a candidate to what can be claimed: feasible points, witnesses, rays, forced zeros and proofs."""
