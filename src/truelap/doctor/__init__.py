"""`truelap doctor`: run work whose answer is known, and check that truelap gives that answer."""
