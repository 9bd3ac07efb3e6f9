"""The file formats that truelap reads."""
