"""Feeding functions from a container's keys, and storing what they return."""
