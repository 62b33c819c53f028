"""`python -m texelrt`."""

import sys

from texelrt.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
