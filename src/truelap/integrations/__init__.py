"""truelap inside other tools. One thin file each."""
