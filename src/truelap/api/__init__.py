"""The public functions and their results. `truelap` itself re-exports them."""
