"""Building blocks of Numba kernels: compilation, SIMD, sorting and CSR arrays."""
