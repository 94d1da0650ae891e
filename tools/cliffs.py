"""Times each family of operators beside its runtime, and lists what takes over twice as long.

    python tools/cliffs.py [--match REGEX] [--all]

Each case is one operator, or a few, at a realistic size, on one thread.
It exits with 1 if any is slow.
"""

import argparse
import os
import re
import sys

from cliff_cases import CASES

from unified_frontend.verification import timing
from unified_frontend.verification.model_under_test import ModelUnderTest

CLIFF = 2
SHORTEST = 15e-6  # seconds, below which Python's call decides


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--match", default="", help="a regular expression for the cases' names")
    parser.add_argument("--all", action="store_true", help="list the fast cases too")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    chosen = {name: make for name, make in CASES.items() if re.search(options.match, name)}
    slow = 0
    for name, make in chosen.items():
        source, inputs = make()
        subject = ModelUnderTest(source, {})
        subject.feed(inputs)
        race, _ = timing.race(subject, threads=1, seconds=0.1)
        if (theirs := race.native.seconds) is None:
            sys.exit(f"{name}: {race.native.error}")
        slow += (is_slow := race.seconds > CLIFF * max(theirs, SHORTEST))
        if is_slow or options.all:
            print(f"{name:56}{theirs * 1e3:9.3f} ms{race.seconds / theirs:7.2f}x", flush=True)
    print(f"{slow} of {len(chosen)} cases take over {CLIFF} times their runtime's time")
    return int(slow > 0)


if __name__ == "__main__":
    sys.exit(main())
