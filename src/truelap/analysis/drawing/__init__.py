"""The data behind pictures: the timeline, the flame view and the chart of apparent time."""
