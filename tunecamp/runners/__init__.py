"""Runners, which run jobs in worker processes: on this machine, on several GPUs or through Ray."""
