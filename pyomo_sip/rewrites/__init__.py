"""Exact steps from a program to simpler ones, each with its map back. Nothing here solves or searches."""
