"""Stands in for a worker. It speaks the same protocol, and starts at once as it needs no torch."""

import faulthandler
import json
import os
import subprocess
import sys
import time

hoard = []
for line in sys.stdin:
    request = json.loads(line)
    call, result = request["call"], os.getpid()
    if call == "start_child":
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        result = subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(600)"], **quiet
        ).pid
    elif call == "plan":
        hoard.append(b"x" * request["config"]["MIB"] * 2**20)
        result = {"status": "pruned", "reason": str(os.getpid())}
    elif call == "crash":
        faulthandler._read_null()
    elif call == "hang":
        time.sleep(600)
    print(json.dumps({"result": result}), flush=True)
