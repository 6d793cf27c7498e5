//! How other tasks and threads reach the control task.

use pqwg_config::{Request, Status};
use pqwg_proto::{Fingerprint, PresharedKey};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, Id};

use super::resolve::Found;
use crate::Error;
use crate::parts::Event;

type Reply<T> = Box<dyn FnOnce(T) + Send>;

pub(crate) enum Message {
    Apply(Box<Request>, Reply<Result<(), Error>>),
    Status(Reply<Status>),
    /// For the next few peers after this one.
    Counters(Option<Fingerprint>, Reply<Status>),
    Resolved {
        peer: Fingerprint,
        task: Id,
        result: Found,
    },
    OwnAddresses(Found),
    Psk {
        peer: Fingerprint,
        task: Id,
        result: Result<PresharedKey, String>,
    },
    Exported {
        peer: Fingerprint,
        task: Id,
        outcome: super::export::Outcome,
    },
    UsePsk(Fingerprint),
    WebSocket(super::WebSocketNews),
    Post(pqwg_proto::Reply),
    Notify(Event),
    NetworkChanged,
    Stop,
}

/// The channel needs no bound: each sender waits for its reply, or for a timer, before it sends again.
/// News of the host does not, but is taken faster than it can come.
#[derive(Clone, Debug)]
pub(crate) struct Handle(mpsc::UnboundedSender<Message>);

/// A background task that ends when this is dropped.
pub(super) struct Task(AbortHandle);

impl Handle {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// A message to a tunnel that has stopped is dropped, and its reply with it.
    pub(crate) fn send(&self, message: Message) {
        let _ = self.0.send(message);
    }

    pub(super) async fn counters(&self, after: Option<Fingerprint>) -> Result<Status, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Counters(after, Box::new(move |status| drop(reply.send(status)))));
        answer.await.map_err(|_| Error::Stopped)
    }
}

impl Task {
    pub(super) fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future).abort_handle())
    }

    /// Tells its messages from those of a task that it replaced.
    pub(super) fn id(&self) -> Id {
        self.0.id()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
