"""Wait for a device. Nothing here imports a framework, or initialises a device."""
