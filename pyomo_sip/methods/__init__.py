"""Grid, cutting plane and exchange; polish; witness and bracket."""
