"""Makes a stack report fixed versions, so that the stored records resume on any installation."""

import os

if version := os.environ.get("REPORTED_TRITON"):
    import platform

    import torch
    import triton

    platform.python_version = lambda: "3.12.0"
    torch.__version__ = type(torch.__version__)("2.13.0+pinned")
    triton.__version__ = version
    # No wheel lies beside this path, so the name of the installed one is not found.
    triton.__file__ = __file__
