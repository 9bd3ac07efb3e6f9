"""Results to text and pictures. Computes nothing."""
