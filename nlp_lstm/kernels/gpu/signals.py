"""How the blocks of one launch wait for each other. A cooperative launch guarantees that they run together."""

# Triton reads annotations, so only compile-time arguments can have one.
# mypy: allow-untyped-defs

import triton
import triton.language as tl


@triton.jit
def arrive(counter):
    """Publish this block's stores."""
    tl.debug_barrier()
    tl.atomic_add(counter, 1, sem="release")


@triton.jit
def wait(counter, rounds):
    """Return once every block of this direction has arrived so many times."""
    while tl.atomic_add(counter, 0, sem="acquire") < rounds * tl.num_programs(0):
        pass
    tl.debug_barrier()
