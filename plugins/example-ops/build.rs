//! Compiles the operator that is written in C.

fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed=../../plugin-api/include");
    cc::Build::new()
        .file("c/polynomial.c")
        .include("../../plugin-api/include")
        // A Rust library exports only Rust's symbols, so `lib.rs` takes this name and forwards.
        .define("tenon_example_polynomial", "polynomial_in_c")
        .compile("polynomial");
}
