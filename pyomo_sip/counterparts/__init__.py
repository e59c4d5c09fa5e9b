"""Robust counterparts: for-alls that are affine in their index, as finitely many rows."""
