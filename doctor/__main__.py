"""Start the command in a process of its own."""

import gc
import sys


def start() -> None:
    gc.set_threshold(100_000)  # most of a short run is imports, which make no garbage
    from tvm_doctor.cli.main import main

    code = main()
    gc.freeze()  # spares the collection at exit
    sys.exit(code)


if __name__ == "__main__":
    start()
