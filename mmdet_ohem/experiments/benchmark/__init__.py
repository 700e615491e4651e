"""Time and memory, beside the peers. Each suite returns the rows of a table."""
