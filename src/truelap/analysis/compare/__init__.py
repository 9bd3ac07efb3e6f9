"""The statistics behind `measure`, `compare` and `sweep`."""
