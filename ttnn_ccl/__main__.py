"""`python -m ttnn_ccl` is the `ttnn-ccl` command."""

import sys

from ttnn_ccl._cli import main

if __name__ == "__main__":
    sys.exit(main())
