"""Checks and times products and convolutions beside PyTorch, on the best GPU. Times are in microseconds."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from products.rows import ROWS
from workloads.contest import main

if __name__ == "__main__":
    sys.exit(main(ROWS, __doc__))
