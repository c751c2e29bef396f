"""Serving speed beside other model servers, on loopback. Every server's predictions are checked first."""

import argparse
from pathlib import Path

from common import print_machine
from serving import parts, workloads

PARTS = {
    part.__name__: part
    for part in (parts.peers, parts.forms, parts.batches, parts.steadiness, parts.neighbours, parts.load_test)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--seconds", type=int, default=2, help="of one run of wrk")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()
    workloads.prepare()
    print_machine()
    for name in options.parts:
        PARTS[name](options)
        print()
