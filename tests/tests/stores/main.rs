//! The stores, on real files and servers.

#[macro_use]
mod support;

mod addresses;
mod batches;
mod broken;
mod conformance;
mod connections;
mod corruption;
mod crowds;
mod dependencies;
mod group_commit;
mod isolation;
mod locked_keys;
mod named;
mod outbox;
mod overload;
mod pools;
mod pressure;
mod purging;
mod redis_cluster;
mod redis_cluster_changes;
mod redis_cluster_members;
mod redis_credentials;
mod redis_records;
mod redis_server;
mod redis_settings;
mod tables;
mod transactions;
mod with_servers;
