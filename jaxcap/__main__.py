"""`python -m jaxcap`."""

import sys

from jaxcap.cli import main

if __name__ == "__main__":
    sys.exit(main())
