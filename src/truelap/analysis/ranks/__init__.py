"""The analysis of a job with several ranks."""
