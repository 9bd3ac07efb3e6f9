"""Results as single HTML files that need no network and no server."""
