"""Time a user's functions against one another, for `compare`, `measure` and `sweep`."""
