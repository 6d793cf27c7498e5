//! Moves datagrams both ways over an open WebSocket.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;

use pqwg_proto::DropReason;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};
use tungstenite::WebSocket;

use super::Shared;
use super::framer::Framer;
use super::mailbox::Mailbox;
use super::stream::Stream;

/// Runs until the connection fails. `on_authentic` gets the lane of each peer that is heard on it.
pub(super) async fn carry(
    shared: &Shared,
    mailbox: &Mailbox,
    socket: WebSocket<Stream>,
    remote: SocketAddr,
    mut on_authentic: impl FnMut(usize),
) -> io::Result<Infallible> {
    let (mut framer, start) = (Framer::new(socket), Instant::now());
    shared.opened.notify_one();
    loop {
        let (now, mut failure) = (start.elapsed(), None);
        let datagrams = std::iter::from_fn(|| {
            framer.receive(now).map_err(|error| failure = Some(error)).ok().flatten()
        });
        let lane = shared.inlet.lock().receive(mailbox.id, remote, datagrams);
        if let Some(lane) = lane {
            framer.stream().set_allowance(None);
            mailbox.note_authentic();
            on_authentic(lane);
        }
        failure.map_or(Ok(()), Err)?;

        let now = start.elapsed();
        mailbox.set_room(framer.room());
        shared.inlet.lock().send_queued();
        for datagram in mailbox.take() {
            if !framer.send(now, datagram)? {
                shared.data.count_drops(DropReason::WebSocketFull, 1);
            }
        }
        let deadline = start + framer.flush(now)?;
        mailbox.set_room(framer.room());

        yield_now().await;
        tokio::select! {
            biased;
            ready = framer.stream().next_turn() => ready?,
            () = mailbox.filled.notified() => {}
            () = sleep_until(deadline) => {}
        }
    }
}
