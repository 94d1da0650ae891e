"""Draws inputs that a model accepts, for `verify`, `run` and the self-test of an export."""
