"""One function for each kind of kernel. It writes Triton text and returns the launches."""
