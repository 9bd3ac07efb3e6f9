"""Turn a running program into raw files in a run folder.

This runs inside the program, so it imports the standard library only.
"""
