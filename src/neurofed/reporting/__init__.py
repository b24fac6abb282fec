"""Results, set out for people to read."""
