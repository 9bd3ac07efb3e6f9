"""What every table is computed from: the timeline, the waits, and who owns each instant."""
