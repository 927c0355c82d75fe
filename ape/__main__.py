"""`python -m ape`."""

import sys

from ape.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
