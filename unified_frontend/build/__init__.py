"""From a model to machine code: targets, the toolchain, the caches, and the driver."""
