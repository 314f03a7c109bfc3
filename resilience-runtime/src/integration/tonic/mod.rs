//! For gRPC servers and clients.
