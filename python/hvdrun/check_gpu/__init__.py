"""`python -m hvdrun.check_gpu`: checks and measures the GPU path on this machine."""
