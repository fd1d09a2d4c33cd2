"""Everything that depends on an architecture."""
