"""Containers whose keys are the declared fields of a class."""
