"""The `tenon` command, which the package holds as a program of its own."""

import os
import sys

from .commands import PROGRAM, environment


def main() -> None:
    os.execve(PROGRAM, ["tenon", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
