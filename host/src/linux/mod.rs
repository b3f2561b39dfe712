//! All that the host needs from the operating system.

pub(crate) mod elf;
pub(crate) mod files;
pub(crate) mod fork;
pub(crate) mod library;
pub(crate) mod pages;
pub(crate) mod threads;
