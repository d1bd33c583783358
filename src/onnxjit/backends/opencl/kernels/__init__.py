"""The kernels, one function for each kind."""
