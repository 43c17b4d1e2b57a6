//! The threads. Each worker owns its connections, its streams and its upstream connections, so a request never
//! changes thread. The main thread accepts, supervises listens and serves the admin listener.

use std::cell::Cell;
use std::io;
use std::net::TcpStream;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;

use crate::gateway::Gateway;
use crate::{downstream, streams};

/// Accepted sockets that a worker has yet to take. Beyond it, they wait in the kernel's backlog.
const HANDOFF_QUEUE: usize = 128;

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// This thread's number: 0 for the main thread, and from 1 for workers.
pub fn index() -> usize {
    INDEX.get()
}

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Runs the main thread. A name lookup that still hangs does not hold up the exit.
pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(main);
    runtime.shutdown_background();
    Ok(outcome)
}

/// Starts a worker, and returns where to send it connections.
pub fn spawn(gateway: &'static Gateway, index: usize) -> io::Result<mpsc::Sender<TcpStream>> {
    let (sender, mut sockets) = mpsc::channel(HANDOFF_QUEUE);
    let runtime = runtime()?;
    runtime.spawn(async move {
        while let Some(socket) = sockets.recv().await {
            tokio::spawn(downstream::serve_connection(gateway, socket));
        }
    });
    runtime.spawn(streams::run_hub(gateway, index));
    std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        INDEX.set(index);
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(sender)
}
