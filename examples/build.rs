//! Generates the gRPC service `stock.Stock` without protoc, for `tonic::include_proto!("stock")`. The tests use it too.

use std::path::PathBuf;
use std::{env, fs};

use tonic_build::manual::{Builder, Method, Service};

const MODULE: &str = r#"
#[derive(Clone, PartialEq, prost::Message)]
pub struct Item {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Count {
    #[prost(uint64, tag = "1")]
    pub left: u64,
}

include!(concat!(env!("OUT_DIR"), "/stock.Stock.rs"));
"#;

pub(crate) fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let method = |name, route| {
        let method = Method::builder().name(name).route_name(route).codec_path("tonic_prost::ProstCodec");
        method.input_type("super::Item").output_type("super::Count")
    };
    let stock = Service::builder()
        .package("stock")
        .name("Stock")
        .method(method("get", "Get").build())
        .method(method("watch", "Watch").server_streaming().build());
    Builder::new().compile(&[stock.build()]);
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("stock.rs"), MODULE)?)
}
