//! The host's Rust API, on the null plugin, on lavapipe, and on plugins that misbehave.

#[allow(dead_code)]
#[path = "../common/mod.rs"]
mod common;

mod calls;
mod header;
mod in_place;
mod loader;
mod recording;
mod swap;
mod timing;

use maar_host::abi::MaarStatus;
use maar_host::{Device, Plugin, Result, Session, find_plugin};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicI32;

/// A module of the test's own: a setting that differs gives it a separate copy of the plugin.
fn open(plugin: impl AsRef<std::ffi::OsStr>) -> (Session, Device) {
    let thread = std::thread::current();
    let settings = [("test", thread.name().unwrap()), ("disable", "pipeline_cache")];
    let session = Session::load(plugin, &settings).unwrap();
    let device = session.open(0, &[]).unwrap();
    (session, device)
}

/// Builds `plugins/wrapper.c` as `folder/NAME.so`, around `inner.so` there or the null plugin.
fn wrapper(folder: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let (root, library) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), folder.join(format!("{name}.so")));
    // The wrappers of one test share a module, which no other test uses.
    let inner = folder.join("inner.so");
    if !inner.exists() {
        std::fs::copy(find_plugin("null").unwrap(), &inner).unwrap();
    }
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-I"]).arg(root.join("../plugin-abi/include"));
    cc.arg(format!("-DINNER={inner:?}"));
    cc.arg(format!("-DBUILD_ID={name:?}")).args(flags);
    cc.arg(root.join("tests/plugins/wrapper.c")).args(["-ldl", "-o"]).arg(&library);
    assert!(cc.status().unwrap().success());
    library
}

/// As in `plugins/wrapper.c`.
#[repr(C)]
struct Controls {
    countdown: AtomicI32,
    hold: AtomicI32,
    held: AtomicI32,
}

fn controls(plugin: &Plugin) -> &'static Controls {
    // SAFETY: the wrapper gives a static of this layout.
    unsafe { &*plugin.table().get_extension.unwrap()(c"test.controls".as_ptr()).cast() }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, status: MaarStatus, text: &str) {
    let error = result.err().expect("the call succeeded");
    assert!(error.status == status && error.message.contains(text), "{error:?}");
}
