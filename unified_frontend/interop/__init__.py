"""Tensors and functions of other libraries: DLPack, and TVM's runtime."""
