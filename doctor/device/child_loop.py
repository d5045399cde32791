"""Serves a script's functions to `Child`, one JSON line each way.

This runs under the user's Python, which may be as old as 3.5, and may lack tvm-doctor.
"""

import json
import os
import runpy
import sys


def main() -> None:
    del sys.path[0]  # this folder, whose modules must not shadow the user's
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what TVM prints must not end up among the replies
    functions = runpy.run_path(sys.argv[1])
    for line in requests:
        name, arguments = json.loads(line)
        try:
            reply = {"result": functions[name](**arguments)}
        except Exception as error:
            reply = {"error": str(error) or repr(error), "type": type(error).__name__}
        print(json.dumps(reply, sort_keys=True), file=replies, flush=True)


if __name__ == "__main__":
    main()
