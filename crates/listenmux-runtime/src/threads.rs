//! The threads. Each worker owns its connections, its streams and its upstream connections, so a request never
//! changes thread. The first worker also accepts. The main thread supervises listens and serves the admin listener.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::reaper::Reaper;
use crate::turns;

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// This thread's number: 0 for the main thread, and from 1 for workers.
pub fn index() -> usize {
    INDEX.get()
}

/// A runtime for one thread.
pub fn runtime() -> io::Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.enable_all().on_thread_unpark(turns::rested).build()
}

/// Runs the main thread. A name lookup that still hangs does not hold up the exit.
pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(main);
    runtime.shutdown_background();
    Ok(outcome)
}

/// Starts worker number `index`, which runs `work` until the process ends.
pub fn spawn_worker(
    index: usize,
    work: impl Future<Output = ()> + Send + 'static,
) -> io::Result<Handle> {
    let worker = spawn_thread(format!("worker-{index}"), index, work)?;
    worker.spawn(turns::keep_calling());
    Ok(worker)
}

/// Starts a thread that serves no client, and runs `work` until the process ends.
pub fn spawn_named(
    name: &str,
    work: impl Future<Output = ()> + Send + 'static,
) -> io::Result<Handle> {
    spawn_thread(name.to_owned(), 0, work)
}

fn spawn_thread(
    name: String,
    index: usize,
    work: impl Future<Output = ()> + Send + 'static,
) -> io::Result<Handle> {
    let runtime = runtime()?;
    let handle = runtime.handle().clone();
    runtime.spawn(work);
    let thread = std::thread::Builder::new().name(name);
    thread.spawn(move || {
        INDEX.set(index);
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(handle)
}

/// Lets the other tasks that are ready run first. Unlike tokio's `yield_now`, it does not wait for a look at the sockets.
///
/// A call does this before each write. The writes of many calls then come in a row, so their readers are woken once for
/// all and the kernel's code stays in the cache. That saves a fifth of a busy gateway's CPU.
pub fn give_way() -> impl Future<Output = ()> + Unpin {
    let mut has_waited = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Where work that belongs to no request runs.
#[derive(Clone)]
pub struct Tasks {
    /// The runtime of the main thread.
    pub control: Handle,
    /// Cancelled when nothing needs the children any more.
    pub stopping: CancellationToken,
    /// The tasks that supervise children. The process waits for them before it exits.
    pub children: TaskTracker,
    /// Requests that nobody waits for, such as the one that ends a legacy session.
    pub asides: TaskTracker,
    /// `None` where the gateway is part of another program.
    pub reaper: Option<Arc<Reaper>>,
}

impl Tasks {
    /// Must be called on the main thread's runtime.
    pub fn on_this_thread(reaper: Option<Arc<Reaper>>) -> Self {
        Self {
            reaper,
            control: Handle::current(),
            stopping: CancellationToken::new(),
            children: TaskTracker::new(),
            asides: TaskTracker::new(),
        }
    }

    /// Ends the children, and waits until they have gone.
    pub async fn stop_children(&self) {
        self.stopping.cancel();
        self.children.close();
        self.children.wait().await;
    }
}
