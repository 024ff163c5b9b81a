"""The public methods of containers, one topic a file."""
