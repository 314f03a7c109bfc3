//! A gRPC server and its client, each behind a layer. The client's deadline reaches the method, a stream keeps its
//! permit, and a refusal is a status.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use resilience::tonic::{ClientLayer, LongLived, ServerLayer};
use resilience::{Bulkhead, Timeout, rate_limit};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};

use crate::pb::stock_client::StockClient;
use crate::pb::stock_server::{Stock, StockServer};
use crate::pb::{Count, Item};

#[allow(unreachable_pub, clippy::pedantic, reason = "generated")]
mod pb {
    tonic::include_proto!("stock");
}

struct Warehouse;

#[tonic::async_trait]
impl Stock for Warehouse {
    #[rate_limit(rate = "1/m")]
    async fn get(&self, request: Request<Item>) -> Result<Response<Count>, Status> {
        println!("  the server has {:.1?} to count {}", resilience::remaining(), request.get_ref().name);
        Ok(Response::new(Count { left: 12 }))
    }

    type WatchStream = BoxStream<'static, Result<Count, Status>>;

    async fn watch(&self, _: Request<Item>) -> Result<Response<Self::WatchStream>, Status> {
        Ok(Response::new(stream::iter([Ok(Count { left: 12 })]).chain(stream::pending()).boxed()))
    }
}

fn show(answer: Result<Response<Count>, Status>) {
    match answer {
        Ok(count) => println!("  {} left", count.get_ref().left),
        Err(status) => println!("  {:?}: {}", status.code(), status.message()),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let channel = Channel::from_shared(format!("http://{}", incoming.local_addr()?))?.connect_lazy();

    let layer = ServerLayer::new().bulkhead(Bulkhead::new("api", |b| b.limit(1))?);
    tokio::spawn(Server::builder().layer(layer).serve_with_incoming(StockServer::new(Warehouse), incoming));

    let layer = ClientLayer::new().timeout(Timeout::new("stock", |t| t.limit(Duration::from_secs(2)))?);
    let mut client = StockClient::new(layer.wrap(channel));
    let flour = || Item { name: "flour".to_owned() };

    println!("The client's timeout is the server's deadline:");
    show(client.get(flour()).await);

    println!("The method's rate limit refuses a second call:");
    show(client.get(flour()).await);

    println!("An open stream keeps the server's only permit:");
    let mut request = Request::new(flour());
    request.extensions_mut().insert(LongLived);
    let _counts = client.watch(request).await?;
    show(client.get(flour()).await);
    Ok(())
}
