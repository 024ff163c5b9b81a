"""The kinds of entry that are not plain arrays. Each implements the primitives once."""
