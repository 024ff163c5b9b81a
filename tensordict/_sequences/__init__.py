"""Packing samples of different lengths into rows of one length, and the way back."""
