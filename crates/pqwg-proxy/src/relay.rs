//! Joins a local connection to one in the tunnel, so that each behaves as the other end's socket would.
//!
//! Bytes are taken from one side only when the other has room, so a connection needs no buffer here.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::coop;

use crate::network::Stream;
use crate::stack::Event;
use crate::sys;

const SCRATCH_LEN: usize = 256 << 10;

/// How long the last bytes of a connection that was refused or reset may take.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A client that has gone looks like one that has only ended its half, until it is asked.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(70));

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; SCRATCH_LEN]);
}

/// Reads and writes a connection that others use too, which tokio's own halves do not allow.
pub(crate) struct Local<'a>(pub(crate) &'a TcpStream);

/// Lends a buffer that all tasks share, so it holds nothing across a wait.
pub(crate) fn with_scratch<T>(work: impl FnOnce(&mut [u8]) -> T) -> T {
    SCRATCH.with_borrow_mut(|scratch| work(scratch))
}

/// From now on, closing `local` resets it. A cut stream then never looks whole, even if we are killed.
pub(crate) fn prepare(local: &TcpStream) -> io::Result<()> {
    local.set_nodelay(true)?;
    SockRef::from(local).set_tcp_keepalive(&KEEPALIVE)?;
    SockRef::from(local).set_linger(Some(Duration::ZERO))
}

pub(crate) async fn relay(local: &TcpStream, remote: &Stream) -> io::Result<()> {
    let whole_upload = async { upload(local, remote).await.map(|()| remote.close()) };
    let result = join(local, remote, whole_upload, download(remote, local)).await;
    if result.is_err() && !remote.has_failed() {
        // What the local end sent before its reset must arrive before ours.
        let last_words = async {
            let _ = upload(local, remote).await;
            remote.wait(Event::Delivered).await
        };
        let _ = tokio::time::timeout(LAST_WORDS, last_words).await;
    }
    result
}

/// Runs both directions to their end. After an error, dropping the two connections resets them.
pub(crate) async fn join(
    local: &TcpStream,
    remote: &Stream,
    upload: impl Future<Output = io::Result<()>>,
    download: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let (mut upload, mut download) = (pin!(upload), pin!(download));
    let both = async {
        tokio::select! {
            result = &mut download => {
                result?;
                tokio::select! {
                    biased;
                    result = upload => result,
                    failure = remote.wait(Event::Failed) => Ok(failure.map(drop)?),
                }
            }
            result = &mut upload => {
                if result.is_ok() || remote.has_failed() {
                    // What came before a reset is still delivered, even to a client that writes first.
                    let unblock = async { discard(local).await.and(std::future::pending().await) };
                    tokio::select! {
                        result = download => result?,
                        result = unblock, if result.is_err() => return result,
                    }
                }
                result
            }
        }
    };
    tokio::select! {
        biased;
        result = both => result,
        _ = local.ready(Interest::ERROR) => Err(ErrorKind::ConnectionReset.into()),
        _ = remote.wait(Event::Evicted) => Err(ErrorKind::ConnectionAborted.into()),
    }
}

pub(crate) async fn download(remote: &Stream, local: &TcpStream) -> io::Result<()> {
    while remote.wait(Event::Readable).await? > 0 {
        let write = |scratch: &mut [u8]| {
            let len = remote.peek(scratch);
            local.try_write(&scratch[..len]).map(|written| (written, written == len))
        };
        let (len, took_all) = local.async_io(Interest::WRITABLE, || with_scratch(write)).await?;
        remote.consume(len, if took_all { sys::send_room(local).unwrap_or(0) } else { 0 });
        take_turns(len).await;
    }
    finish(local)
}

/// Ends a stream that is whole. The kernel then delivers the rest of it, whatever becomes of us.
fn finish(local: &TcpStream) -> io::Result<()> {
    SockRef::from(local).set_linger(None)?;
    SockRef::from(local).shutdown(Shutdown::Write)
}

async fn upload(local: &TcpStream, remote: &Stream) -> io::Result<()> {
    loop {
        // In this order, since the room depends on what other connections hold at the moment.
        local.readable().await?;
        let room = remote.wait(Event::Writable).await?.min(SCRATCH_LEN);
        let moved = with_scratch(|scratch| {
            local.try_read(&mut scratch[..room]).inspect(|&len| remote.push(&scratch[..len]))
        });
        match moved {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            moved => take_turns(moved.unwrap_or(0)).await,
        }
    }
}

/// Reads to the end of the stream, and keeps nothing.
pub(crate) async fn discard(local: &TcpStream) -> io::Result<()> {
    loop {
        local.readable().await?;
        match with_scratch(|scratch| local.try_read(scratch)) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            read => take_turns(read.unwrap_or(0)).await,
        }
    }
}

/// Ends a connection so that what was written still arrives, which closing on unread bytes would prevent.
pub(crate) async fn hang_up(local: &TcpStream) -> io::Result<()> {
    finish(local)?;
    tokio::time::timeout(LAST_WORDS, discard(local)).await?
}

/// A busy stream must not hold up the others.
async fn take_turns(moved: usize) {
    if moved >= SCRATCH_LEN / 2 {
        tokio::task::yield_now().await
    } else {
        coop::consume_budget().await
    }
}

impl Local<'_> {
    pub(crate) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = || self.0.try_write(bytes);
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }
}

impl AsyncRead for Local<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.poll_read_ready(context))?;
            match self.0.try_read_buf(out) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result.map(drop)),
            }
        }
    }
}
