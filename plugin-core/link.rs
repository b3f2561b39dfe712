//! The build script of every plugin.

fn main() {
    // Unloading Rust code that has thread-locals or exit handlers crashes, so it stays mapped.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rustc-link-arg-cdylib=-Wl,--build-id=sha1");
    println!("cargo::rerun-if-changed=../plugin-core/link.rs");
}
