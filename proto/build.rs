use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=rowcall");
    let descriptors =
        protox::compile(["databases", "jobs", "workers"].map(|name| format!("rowcall/v1/{name}.proto")), ["."])?;
    tonic_prost_build::configure()
        .skip_debug([".rowcall.v1.Database", ".rowcall.v1.DatabaseSettings"])
        .compile_fds(descriptors)?;
    Ok(())
}
