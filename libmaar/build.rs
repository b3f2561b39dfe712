fn main() {
    // With a soname, a program that links the library and one that preloads or dlopens it share one
    // copy. It has threads and exit handlers, so it must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmaar.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
