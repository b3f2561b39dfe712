"""The same TVM kernels, timed on several runtimes."""
