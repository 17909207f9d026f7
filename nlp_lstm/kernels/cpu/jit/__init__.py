"""The kernels that Numba compiles. Nothing outside imports them: `team.launch` finds them by name."""
