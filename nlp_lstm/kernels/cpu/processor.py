"""The processor that kernels are compiled for: this one, unless Numba's variables name another."""

import os

from llvmlite import binding

NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
_OWN_FEATURES = binding.get_host_cpu_features().flatten()
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", "" if NAME == "generic" else _OWN_FEATURES)

IS_AMD = "+sse4a" in _OWN_FEATURES
# The fp32 numbers in a vector.
LANES = 16 if "+avx512f" in FEATURES else 8 if "+avx" in FEATURES else 4
HAS_BFLOAT = LANES == 16 and "+avx512bf16" in FEATURES
# Whether products of bf16 pairs are twice as fast as those of fp32 numbers. On Intel's processors they are not.
FAST_PAIRS = HAS_BFLOAT and IS_AMD
