"""Builds a model into machine code: targets, the toolchain, the caches, and the driver."""
