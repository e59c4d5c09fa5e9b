"""Functions of indices: batched values, derivatives and enclosures, and black boxes."""
