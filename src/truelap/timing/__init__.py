"""The machinery under laps and clocks. It needs only the standard library."""
