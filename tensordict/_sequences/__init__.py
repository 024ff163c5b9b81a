"""Packing samples of different lengths into rows of one length, and unpacking them again."""
