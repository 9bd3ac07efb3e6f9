"""The recording as a dependency graph: its critical path, and what a change would save."""
