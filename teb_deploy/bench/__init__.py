"""Timing an exported model beside the other ways to run the same step."""
