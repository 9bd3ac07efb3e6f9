"""The recording and its tables, which readers fill and the analysis reads."""
