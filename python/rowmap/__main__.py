"""The `rowmap` command."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the command, and returns its exit status."""
    # Python's own handler would wait for the native call to return.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
