//! Halide's device interface, served by Maar.
