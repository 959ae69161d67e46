"""The entry point of the `priorsmith` command and of `python -m priorsmith`."""

import atexit
import gc

#: Allocations between garbage collections. Imports dominate a command's run time and create little garbage.
_GC_THRESHOLD = 100_000


def run_cli() -> None:
    """Run the command line, with little garbage collection during imports and none at exit."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    from .cli import main

    main(prog_name="priorsmith")


if __name__ == "__main__":
    run_cli()
