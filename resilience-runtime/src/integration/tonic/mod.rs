//! For gRPC servers and clients: a layer for each, the classes of statuses, and statuses for the policies' errors.

mod body;
mod class;
mod client;
mod deadline;
mod policies;
mod request;
mod server;
mod status;
mod stream;

pub use self::client::{ClientLayer, ClientService, LongLived};
pub use self::server::{ServerLayer, ServerService};
