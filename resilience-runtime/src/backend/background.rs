//! The thread that does the SQL stores' work, and times the counts of unfinished operations.
//!
//! A caller's runtime can end, or sit idle between two `block_on`s. Its tasks then stop, and so do the
//! sockets that it opened.

use std::future::pending;
use std::io;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

/// One for the process, started at the first call.
pub(crate) fn runtime() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);
    let mut started = STARTED.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("resilience".to_owned()).spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(started.insert(handle).clone())
}
