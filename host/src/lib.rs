//! Loads, records and swaps Maar plugins.

pub mod trace;
