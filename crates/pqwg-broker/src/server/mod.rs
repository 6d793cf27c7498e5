//! `serve`. Any failure on a connection closes it without a word.

mod clerk;
mod joins;
mod seats;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use clerk::Clerk;
use joins::Joins;
use seats::{Seat, Seats};

use crate::protocol::ask::{self, Request};
use crate::protocol::session::{HELLO_LEN, Hello, Session};
use crate::protocol::{Pin, Ratchet, Secret};
use crate::store::{self, Caller, Known, Store};
use crate::sys;

/// Of each kind. Together they stay under the usual limit of 1,024 open files.
const SEATS: usize = 400;
const HELLO_TIME: Duration = Duration::from_secs(5);
const ASK_TIME: Duration = Duration::from_secs(10);
/// The public key is half a megabyte, so this needs 35 kbit/s.
const JOIN_TIME: Duration = Duration::from_secs(120);

struct Broker {
    pin: Pin,
    clerk: Clerk,
    joins: Arc<Joins>,
    /// Connections whose hello has passed, by device or invitation.
    members: Seats<i64>,
}

struct Connection {
    stream: TcpStream,
    source: IpAddr,
}

/// Serves until SIGTERM or SIGINT.
pub fn serve(folder: &Path, address: SocketAddr) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = listen(address).with_context(|| format!("cannot listen on {address}"))?;
        sys::become_owner(folder)?;
        pqwg_log::start();
        let (_lock, store) = (store::lock(folder)?, Store::open(folder)?);
        let (seed, pin) = store.identity()?;
        let (clerk, joins) = (Clerk::start(store), Joins::new(seed)?);
        let broker = Broker { pin, clerk: clerk.clone(), joins, members: Seats::new(SEATS) };
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        sys::say(format_args!("listening on {}", listener.local_addr()?));
        sd_notify::notify(&[sd_notify::NotifyState::Ready]).unwrap_or_else(sys::say);
        tokio::select! {
            () = accept(listener, Arc::new(broker)) => {}
            () = clerk.gone() => bail!("the database's thread has died"),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Store::open(folder)?.forget_old_pages()
    })
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn accept(listener: TcpListener, broker: Arc<Broker>) {
    let strangers = Seats::new(SEATS);
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            // Most likely out of files, which trying again at once would not cure.
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let source = address.ip().to_canonical();
        let seat = strangers.take(pqwg_shares::party(source));
        tokio::spawn(broker.clone().attend(Connection { stream, source }, seat));
        // Lets a connection that has lost its seat close.
        tokio::task::yield_now().await;
    }
}

impl Broker {
    async fn attend(self: Arc<Self>, mut connection: Connection, seat: Seat<IpAddr>) -> Option<()> {
        let greeting = timeout(HELLO_TIME, seat.keep(self.greet(&mut connection)));
        let (session, Known { number, caller, .. }) = greeting.await.ok()??;
        let seat = self.members.take(number);
        match caller {
            Caller::Device(ratchet) => {
                let work = self.answer(connection, session, number, ratchet);
                timeout(ASK_TIME, seat.keep(work)).await.ok()?
            }
            Caller::Invitation(psk) => {
                let work = joins::serve(&self, connection, session, number, psk);
                timeout(JOIN_TIME, seat.keep(work)).await.ok()?
            }
        }
    }

    /// O1 and O3.
    async fn greet(&self, connection: &mut Connection) -> Option<(Session, Known)> {
        let nonce = sys::random();
        connection.stream.set_nodelay(true).ok()?;
        connection.send(&nonce).await?;
        let hello = Hello::unmask(&self.pin, nonce, &connection.receive(HELLO_LEN).await?)?;
        let id = hello.id;
        let known = self.clerk.run(move |store| store.look_up(id)).await?;
        // An unknown id costs the same hashes as a wrong tag.
        let nobodys = Secret::default();
        hello.check(known.as_ref().map_or(&nobodys, |known| &known.access)).zip(known)
    }

    /// K1, K4 and K5.
    async fn answer(
        &self,
        mut connection: Connection,
        session: Session,
        number: i64,
        ratchet: Ratchet,
    ) -> Option<()> {
        connection.send(&ask::challenge(&session, &ratchet)?).await?;
        let request =
            Request::open(session, &ratchet, &connection.receive(ask::REQUEST_LEN).await?)?;
        let source = connection.source.to_string();
        let reply = self.clerk.run(move |store| {
            Ok(store.ask(number, &request, &source)?.map(|reply| request.answer(&reply)))
        });
        connection.send(&reply.await??).await
    }
}

impl Connection {
    async fn send(&mut self, message: &[u8]) -> Option<()> {
        self.stream.write_all(message).await.ok()
    }

    async fn receive(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut message = vec![0; len];
        self.stream.read_exact(&mut message).await.ok().map(|_| message)
    }
}
