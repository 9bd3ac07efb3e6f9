"""The tables, the notes and the saved format."""
