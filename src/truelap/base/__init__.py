"""Helpers that know nothing of recordings: intervals, units, names, files and the machine."""
