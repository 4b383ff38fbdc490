"""Building blocks that every model family shares."""
