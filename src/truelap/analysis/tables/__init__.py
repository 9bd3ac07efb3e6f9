"""The tables of a profile. Each module declares its own, and `catalogue` lists them."""
