"""The entry point of a worker, which is run by its path.

With no arguments, the worker takes requests on its standard streams. With one argument, the
descriptor of a socket, it becomes the fork server. With two, it reads requests from the first file
and writes answers to the second, because a profiler that starts it shares its standard streams.

tunecamp is loaded from the folder that holds this file, and not through `sys.path`. Putting the
parent folder on the path would also expose the coordinator's torch and Triton, so that every stack
would use the same ones.
"""

import importlib.util
import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    # Python put this folder first on the path, where its modules would shadow others.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = os.path.dirname(here)  # noqa: PTH120
    spec = importlib.util.spec_from_file_location("tunecamp", f"{package}/__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["tunecamp"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    if len(sys.argv) == 3:
        os.dup2(os.open(sys.argv[1], os.O_RDONLY), 0)
        os.dup2(os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        del sys.argv[1:]
    if len(sys.argv) > 1:
        from tunecamp.worker import forkserver

        forkserver.run(int(sys.argv[1]))
    else:
        from tunecamp.worker import serve

        serve.run()


if __name__ == "__main__":
    main()
