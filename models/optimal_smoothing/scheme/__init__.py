"""Smoothing schemes that are certified at any scale: fitting, sampling, certificates and files."""
