raise ImportError("like the real one, this package needs a ROCm build")
