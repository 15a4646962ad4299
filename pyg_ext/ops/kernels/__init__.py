"""Numba kernels. They check no bounds: callers validate every index first."""
