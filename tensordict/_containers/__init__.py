"""The public container classes."""
