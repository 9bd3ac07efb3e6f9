"""Tools for working inside someone else's process: patches, signals, threads and stacks."""
