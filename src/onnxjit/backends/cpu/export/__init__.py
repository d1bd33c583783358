"""A Plan as files for a C compiler: the code that the JIT runs, with a small runtime in place of Python."""
