use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=rowcall");
    let descriptors = protox::compile(["rowcall/v1/jobs.proto", "rowcall/v1/workers.proto"], ["."])?;
    tonic_prost_build::configure().skip_debug([".rowcall.v1.Database"]).compile_fds(descriptors)?;
    Ok(())
}
