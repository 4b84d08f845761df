"""Shows what the compiler made of a kernel: its resources, and the instructions of its hot loop."""
