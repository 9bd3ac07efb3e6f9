"""What truelap stores: `.truelap` files, run folders and the header of exported traces."""
