"""Runs a program with Tenon in the place of `onnxruntime`.

usage: python -m tenon.patch (SCRIPT.py | -m MODULE | -c CODE) [ARGUMENT...]
"""

import os
import sys
from pathlib import Path

from .errors import TenonError

_FOLDER = str(Path(__file__).with_name("stand_in"))


def install() -> None:
    """From now on, `import onnxruntime` gives Tenon, here and in the processes that start here."""
    loaded = sys.modules.get("onnxruntime")
    if loaded and os.path.dirname(loaded.__file__ or "") != _FOLDER:
        raise TenonError("`onnxruntime` has been imported already: install the patch before that")
    if sys.path[:1] != [_FOLDER]:
        sys.path.insert(0, _FOLDER)
    inherited = os.environ.get("PYTHONPATH")
    others = [it for it in inherited.split(os.pathsep) if it != _FOLDER] if inherited else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_FOLDER, *others])


def main() -> None:
    """Becomes the Python that runs the program, which so has its usual name, path and status."""
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        return print(__doc__)
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-m", "-c")):
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment:
        sys.exit("error: under -E or -I, Python would ignore the patch")
    install()
    # The interpreter's own flags, such as `-u`, come before `-m tenon.patch`.
    flags = sys.orig_argv[1 : -len(arguments)]
    flags = flags[:-2] if flags[-2:] == ["-m", "tenon.patch"] else []
    os.execv(sys.executable, [sys.executable, *flags, *arguments])


if __name__ == "__main__":
    main()
