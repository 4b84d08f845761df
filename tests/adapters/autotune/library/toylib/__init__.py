"""A small library of autotuned kernels, written with no knowledge of tunecamp."""
