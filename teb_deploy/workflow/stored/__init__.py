"""Priors, heads and earlier models, on their way to and from artifacts."""
