//! `maar._native`: the parts of Python's kernel API that must be fast or native.
//!
//! It holds no host. It calls that of `libmaar.so`, which the package loads first.

mod buffer;
mod dlpack;
mod element;
mod host;
mod launcher;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        buffer::{Buffer, allocate},
        dlpack::capsule,
        host::{sync, wait},
        launcher::Launcher,
    };
}
