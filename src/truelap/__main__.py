"""`python -m truelap`."""

from truelap.cli import main

if __name__ == "__main__":
    main()
