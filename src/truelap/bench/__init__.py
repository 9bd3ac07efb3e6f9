"""Drive a user's functions, and measure them."""
