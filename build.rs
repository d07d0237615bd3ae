//! Links the program at a fixed address on Linux.
//!
//! Each job starts the program three times. A position-independent one first has to patch over
//! 100,000 addresses, which takes longer than a whole sandbox does, and gives each supervisor its own
//! copy of the patched pages. The heap, the stacks and the C library keep their random addresses.

fn main() {
    let setting = |name: &str| std::env::var(format!("CARGO_CFG_{name}")).unwrap_or_default();
    // A static program has other start-up code, which only rustc can choose.
    let is_static = setting("TARGET_FEATURE").split(',').any(|it| it == "crt-static");
    if setting("TARGET_OS") == "linux" && setting("TARGET_ENV") == "gnu" && !is_static {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
