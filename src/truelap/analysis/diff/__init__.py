"""What changed between two profiles, or two comparisons."""
