//! The one shared library of a process: the host and the adapters.
