"""`fit`: the subproblems (7) at the anchors, and the choice of their support."""
