//! Makes a worker's bulk work wait for its turn, as the core's [`Turns`] decides.
//!
//! Ask before each step of work whose amount a peer decides: a large read, write or parse, or a new connection. A small
//! call asks only if it is one of a crowd. On a thread that is no worker, nothing waits.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use listenmux_core::turns::Turns;

use crate::clock;

/// A piece of this size is probably followed by more, and those are bulk work.
pub const BULK_BYTES: usize = 8 << 10;

struct Line {
    turns: Turns<Waker>,
    /// Wakes [`keep_calling`].
    caller: Option<Waker>,
}

thread_local! {
    static LINE: RefCell<Option<Line>> = const { RefCell::new(None) };
}

tokio::task_local! {
    static TENANT: Cell<u64>;
}

/// Runs a task whose bulk work is a tenant's. All other tasks count as one more tenant.
pub fn on_behalf_of<F: Future>(tenant: u64, task: F) -> impl Future<Output = F::Output> {
    TENANT.scope(Cell::new(tenant), task)
}

/// Makes the task's bulk work another tenant's from now on.
pub fn set_tenant(tenant: u64) {
    let _ = TENANT.try_with(|current| current.set(tenant));
}

/// Ready when one step of bulk work may be taken.
pub fn poll_turn(cx: &mut Context<'_>) -> Poll<()> {
    // The line keeps a clone of the waker, so no other can have its address meanwhile.
    let work = cx.waker().data().addr();
    let outcome = with_line(|line| {
        if line.turns.may_step(clock::now(), work) {
            return Poll::Ready(());
        }
        let tenant = TENANT.try_with(Cell::get).unwrap_or_default();
        line.turns.wait(work, tenant, cx.waker().clone());
        if let Some(caller) = line.caller.take() {
            caller.wake();
        }
        Poll::Pending
    });
    outcome.unwrap_or(Poll::Ready(()))
}

/// Resolves when one step of bulk work may be taken.
pub fn take() -> impl Future<Output = ()> {
    poll_fn(poll_turn)
}

/// The worker has had nothing to do.
pub(crate) fn rested() {
    with_line(|line| line.turns.rested());
}

/// Gives out this thread's turns, for ever.
pub(crate) async fn keep_calling() {
    LINE.set(Some(Line {
        turns: Turns::default(),
        caller: None,
    }));
    loop {
        poll_fn(poll_waiters).await;
        // It returns once those who were woken have run, and the sockets have been looked at.
        tokio::task::yield_now().await;
        with_line(|line| (line.turns.call_next(clock::now())).for_each(Waker::wake_by_ref));
    }
}

fn poll_waiters(cx: &mut Context<'_>) -> Poll<()> {
    let is_empty = with_line(|line| {
        line.caller = (!line.turns.has_waiters()).then(|| cx.waker().clone());
        line.caller.is_some()
    });
    match is_empty {
        Some(true) => Poll::Pending,
        _ => Poll::Ready(()),
    }
}

fn with_line<T>(act: impl FnOnce(&mut Line) -> T) -> Option<T> {
    LINE.with_borrow_mut(|line| line.as_mut().map(act))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    /// Work that never has to wait for anything else, and counts each time that it is let in again.
    async fn endless(turns_taken: Arc<AtomicUsize>) {
        poll_fn(|cx| {
            let mut has_stepped = false;
            while poll_turn(cx).is_ready() {
                has_stepped = true;
            }
            turns_taken.fetch_add(has_stepped.into(), Relaxed);
            Poll::Pending
        })
        .await
    }

    #[tokio::test]
    async fn a_newcomer_does_not_wait_for_a_crowd_of_endless_work() {
        tokio::spawn(keep_calling());
        let turns_taken = Arc::new(AtomicUsize::new(0));
        for _ in 0..1_000 {
            tokio::spawn(on_behalf_of(1, endless(turns_taken.clone())));
        }
        let newcomer = on_behalf_of(2, async move {
            take().await;
            turns_taken.load(Relaxed)
        });
        let turns_before = tokio::spawn(newcomer).await.unwrap();
        assert!((1..=4).contains(&turns_before), "{turns_before}");
    }
}
