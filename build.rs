//! Links the binary at a fixed address. Relocating its tables at every start would take a tenth of
//! the time that a short job does. Its libraries, heap and stacks are still placed at random.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-bins=-no-pie");
}
