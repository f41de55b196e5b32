"""Encoders, prior, head, decoders and likelihoods."""
