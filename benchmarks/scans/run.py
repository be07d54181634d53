"""Checks and times scans, scatters and time steps beside PyTorch, on the best GPU. Times are in µs."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scans.rows import ROWS
from workloads.contest import main

if __name__ == "__main__":
    sys.exit(main(ROWS, __doc__))
