//! The one shared library of a process: the host and the adapters.

use maar_halide as _;
use maar_host as _;
use maar_tvm as _;
