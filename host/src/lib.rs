//! Loads, records and swaps Maar plugins.
