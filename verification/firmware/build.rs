//! Tells the linker where `memory.x` is.

fn main() {
    println!("cargo:rustc-link-search={}", std::env::var("CARGO_MANIFEST_DIR").expect("cargo"));
    println!("cargo:rustc-link-arg=-Tlink.x");
}
