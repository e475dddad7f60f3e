//! Names the shared library for the dynamic linker.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // The number rises only if the header's promises are broken. `install` reads it back.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpenstock_capi.so.0");
        // Threads and the destructors of thread-locals may outlive a `dlclose`.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
