//! All that Maar needs of the operating system. No other crate calls it, except through `std`, and
//! docs/porting.md says what another system must supply.
//!
//! The host and each plugin link a copy of their own, so what is static here is not shared between
//! them, and "this library" is the one that holds the copy.
//!
//! System calls go through `rustix`. `libc` serves what the C library keeps state for: the dynamic
//! loader, the heap, signal masks, the clock, and handlers for forks and the exit.

#[cfg(not(all(target_os = "linux", target_pointer_width = "64", target_endian = "little")))]
compile_error!("Maar runs on 64-bit, little-endian Linux only; see docs/porting.md");

pub mod child;
mod elf;
pub mod files;
mod images;
pub mod library;
pub mod limits;
pub mod memory;
pub mod private_copy;
pub mod process;
pub mod signals;
pub mod system;
pub mod text;
pub mod threads;
