//! Makes a tower layer out of an `async fn` that takes a request and the service below.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Response;
use listenmux_upstream::Refusal;
use tower::{Layer, Service};

use crate::reply::{Outcome, Reply};

/// The service below a layer. All are always ready: the gateway refuses what it has no room for, and queues nothing.
pub trait Next<Request, Error = Refusal>:
    Service<Request, Response = Response<Reply>, Error = Error, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<Request, Error, S> Next<Request, Error> for S where
    S: Service<Request, Response = Response<Reply>, Error = Error, Future: Send + 'static>
        + Clone
        + Send
        + 'static
{
}

/// A layer that runs `step` for each request.
pub fn around<F>(step: F) -> Around<F, ()> {
    Around { step, next: () }
}

#[derive(Clone)]
pub struct Around<F, S> {
    step: F,
    next: S,
}

impl<F: Clone, S> Layer<S> for Around<F, ()> {
    type Service = Around<F, S>;

    fn layer(&self, next: S) -> Self::Service {
        Around {
            step: self.step.clone(),
            next,
        }
    }
}

impl<F, S, Request, Error, Answering> Service<Request> for Around<F, S>
where
    F: Fn(Request, S) -> Answering,
    S: Clone,
    Answering: Future<Output = Result<Response<Reply>, Error>>,
{
    type Response = Response<Reply>;
    type Error = Error;
    type Future = Answering;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Answering {
        (self.step)(request, self.next.clone())
    }
}

/// The layers below, behind one pointer. The compiler's work doubles with each layer that it sees at once.
pub struct Sealed<Request: 'static>(
    &'static (dyn Fn(Request) -> BoxFuture<'static, Outcome> + Sync),
);

/// Seals a stack for the life of the process.
pub fn seal<Request>(below: impl Next<Request> + Sync) -> Sealed<Request> {
    Sealed(Box::leak(Box::new(move |request| {
        below.clone().call(request).boxed()
    })))
}

impl<Request> Clone for Sealed<Request> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<Request> Service<Request> for Sealed<Request> {
    type Response = Response<Reply>;
    type Error = Refusal;
    type Future = BoxFuture<'static, Outcome>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.0(request)
    }
}
