//! Lists the files of `kernels` for `include!`, since the e2e runner must work with no checkout.

use std::path::Path;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    let mut list = String::new();
    for entry in fs::read_dir("kernels")? {
        let name = entry?.file_name();
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", {name:?})"#);
        list += &format!("({name:?}, include_bytes!({path})),");
    }
    let folder = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&folder).join("kernels.rs"), format!("&[{list}]"))
}
