"""Runs a program, or a piece of truelap's own work, in a child process."""
