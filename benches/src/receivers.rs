//! Receivers of webhooks, live and dead. Each has a port of its own, as if it were another host.

use std::{cell::RefCell, net::SocketAddr, rc::Rc, time::Instant};

use anyhow::{Context, Error, Result, ensure};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};

use crate::{
    ticks::{Occurrence, Tick},
    wait,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Answers,
    RefusesConnections,
    /// Reads the request, and never answers.
    Hangs,
}

#[derive(Default)]
struct Record {
    last_tick: Tick,
    arrivals: Vec<Instant>,
    fault: Option<Error>,
}

/// Dropping it closes its port and its connections.
pub struct Receiver {
    pub behaviour: Behaviour,
    address: SocketAddr,
    record: Rc<RefCell<Record>>,
    _serving: JoinSet<()>,
    /// Bound but not listening, so that the kernel refuses connections and nobody else gets the port.
    _refusing: Option<TcpSocket>,
}

impl Receiver {
    /// Its first tick must be the one after `last`.
    pub fn start(behaviour: Behaviour, last: Tick) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let address = socket.local_addr()?;
        let (record, mut serving) = (Rc::<RefCell<Record>>::default(), JoinSet::new());
        record.borrow_mut().last_tick = last;
        let refusing = if behaviour == Behaviour::RefusesConnections {
            Some(socket)
        } else {
            let (listener, record) = (socket.listen(16)?, record.clone());
            serving.spawn_local(async move {
                if let Err(error) = accept(listener, behaviour, &record).await {
                    record.borrow_mut().fault.get_or_insert(error);
                }
            });
            None
        };
        Ok(Self {
            behaviour,
            address,
            record,
            _serving: serving,
            _refusing: refusing,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    /// The last tick that it has read. It is an error if it got anything but ticks in order.
    pub fn last_tick(&self) -> Result<Tick> {
        let mut record = self.record.borrow_mut();
        match record.fault.take() {
            Some(fault) => Err(fault.context(self.url())),
            None => Ok(record.last_tick),
        }
    }

    /// When each tick came, from the first on.
    pub fn arrivals(&self) -> Vec<Instant> {
        self.record.borrow().arrivals.clone()
    }
}

/// Waits until every receiver that answers has every tick up to `last`.
pub async fn all_have(receivers: &[Receiver], last: Tick) -> Result<()> {
    let what = format!("the live receivers to get tick {}", last.number);
    wait::until(&what, async || {
        let mut behind = false;
        for receiver in receivers {
            if receiver.behaviour == Behaviour::Answers {
                behind |= receiver.last_tick()? < last;
            }
        }
        Ok((!behind).then_some(()))
    })
    .await
}

async fn accept(
    listener: TcpListener,
    behaviour: Behaviour,
    record: &Rc<RefCell<Record>>,
) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let record = record.clone();
        let service = service_fn(move |request| respond(request, behaviour, record.clone()));
        while connections.try_join_next().is_some() {}
        connections
            .spawn_local(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn respond(
    request: Request<Incoming>,
    behaviour: Behaviour,
    record: Rc<RefCell<Record>>,
) -> Result<Response<Empty<Bytes>>> {
    let signed = request.headers().contains_key("webhook-signature");
    let body = request.into_body().collect().await?.to_bytes();
    record.borrow_mut().note(signed, &body);
    if behaviour == Behaviour::Hangs {
        std::future::pending::<()>().await;
    }
    Ok(Response::new(Empty::new()))
}

impl Record {
    fn note(&mut self, signed: bool, body: &[u8]) {
        let heard = self.hear(signed, body);
        if let Err(fault) = heard.with_context(|| format!("{:.400}", String::from_utf8_lossy(body)))
        {
            self.fault.get_or_insert(fault);
        }
    }

    fn hear(&mut self, signed: bool, body: &[u8]) -> Result<()> {
        let now = Instant::now();
        ensure!(signed, "a webhook with no signature");
        let event: Occurrence = serde_json::from_slice(body).context("not a tick")?;
        self.last_tick.advance_to(event.data)?;
        self.arrivals.push(now);
        Ok(())
    }
}
