//! Generates the messages, the client and the server from the schema.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=rprofd");
    let schema = protox::compile(["rprofd/v1/profiler.proto"], ["."])?;
    let descriptors = std::path::Path::new(&std::env::var("OUT_DIR")?).join("descriptors");
    std::fs::write(descriptors, prost::Message::encode_to_vec(&schema))?;
    Ok(tonic_prost_build::configure().btree_map(".").compile_fds(schema)?)
}
