"""From a model to a program, and from programs and solutions back to models."""
