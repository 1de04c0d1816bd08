use std::error::Error;
use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=rowcall");
    let descriptors = protox::compile(
        ["databases", "jobs", "repair", "schedules", "workers"].map(|name| format!("rowcall/v1/{name}.proto")),
        ["."],
    )?;
    std::fs::write(PathBuf::from(std::env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .skip_debug([".rowcall.v1.Database", ".rowcall.v1.DatabaseSettings"])
        .compile_fds(descriptors)?;
    Ok(())
}
