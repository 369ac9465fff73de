//! Each program that a run starts gets this binary as its guardian, and the tests start tens of thousands. A debug build
//! that need not be relocated starts in a third of the time.

fn main() {
    let is = |name, value| std::env::var(name).is_ok_and(|set| set == value);
    if is("PROFILE", "debug") && is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
