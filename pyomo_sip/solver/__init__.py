"""The pipeline, which alone decides what runs after what, and its main search."""
