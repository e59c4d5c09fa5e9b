"""What a user writes for uncertainty: worst cases, sets of distributions, and `robustify`."""
