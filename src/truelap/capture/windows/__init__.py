"""Decides when operators are recorded, and starts and stops the profilers safely."""
