//! What the plugin passes to its host's callbacks.

use std::ffi::CString;

pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// A callback's context, which the ABI lets any thread pass back.
#[derive(Clone, Copy)]
pub(crate) struct Context(pub(crate) *mut std::ffi::c_void);

// SAFETY: the plugin never looks behind it.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn get(self) -> *mut std::ffi::c_void {
        self.0
    }
}
