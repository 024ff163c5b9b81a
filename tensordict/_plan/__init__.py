"""Shape, index and name arithmetic. An operation is planned here once, for all entries."""
