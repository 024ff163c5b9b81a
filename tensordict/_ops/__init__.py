"""The functions that implement the methods of containers, with one module for each topic."""
