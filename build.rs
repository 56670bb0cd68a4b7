//! Puts the functions that the metadata sidecar runs side by side in the image's binary.
//!
//! The kernel maps a file 64 KiB or more at a time. Scattered, those functions bring most of
//! the webhook's code into the resident memory of every sidecar.

use std::env::var;

fn main() -> Result<(), std::env::VarError> {
    println!("cargo::rerun-if-changed=link-order.ld");
    let is_static = var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    // Only as the Dockerfile builds it: other builds may use a linker that reads no scripts.
    if is_static && var("CARGO_CFG_TARGET_OS")? == "linux" && var("CARGO_CFG_TARGET_ENV")? == "gnu" {
        println!("cargo::rustc-link-arg-bins=-T{}/link-order.ld", var("CARGO_MANIFEST_DIR")?);
    }
    Ok(())
}
