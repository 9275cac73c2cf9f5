//! Generates the messages, the client and the server from the schema.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=rprofd");
    let schema = protox::compile(["rprofd/v1/profiler.proto"], ["."])?;
    Ok(tonic_prost_build::configure().btree_map(".").compile_fds(schema)?)
}
