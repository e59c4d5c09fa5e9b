"""Smoothing schemes that are certified at any scale: sampling, certificates and files."""
