//! An HTTP proxy, with CONNECT and plain requests.

mod head;

use std::io::{self, ErrorKind};

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::TcpStream;
use tokio::time::timeout;

#[cfg(feature = "fuzz")]
pub use self::head::check_any_bytes;
use self::head::{Body, Fault, Request};
use crate::dial::Refusal;
use crate::network::Stream;
use crate::relay::{self, Local};
use crate::server::{GREETING_LIMIT, Server};

const MAX_HEAD: u64 = 32 << 10;
const MAX_CHUNK_LINE: u64 = 1 << 10;

const BAD_GATEWAY: &str = "502 Bad Gateway";

pub(crate) async fn serve(server: &Server, mut client: TcpStream) -> io::Result<()> {
    let (request, early) = {
        let mut reader = BufReader::new(&mut client);
        let head = timeout(GREETING_LIMIT, read_request_head(&mut reader)).await??;
        let too_long = Fault::Malformed("the request's head is cut short, or longer than 32 KiB");
        let request =
            head.map_or(Err(too_long), |head| head::read_request(&head, server.password.as_ref()));
        (request, reader.buffer().to_vec())
    };
    let (status, reason) = match request {
        Ok(ref request @ (Request::Connect(ref target) | Request::Plain { ref target, .. })) => {
            match (server.connect(target).await, request) {
                (Ok(remote), Request::Connect(_)) => {
                    client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
                    (&remote).write_all(&{ early }).await?;
                    return relay::relay(&client, &remote).await;
                }
                (Ok(remote), Request::Plain { head, body, .. }) => {
                    return Box::pin(exchange(client, &remote, head, *body, &early)).await;
                }
                (Err(refusal), _) => (status(refusal), format!("cannot reach {target}: {refusal}")),
            }
        }
        Err(Fault::Malformed(reason)) => ("400 Bad Request", reason.into()),
        Err(fault) => {
            if fault == Fault::WrongPassword {
                server.warn(format_args!(
                    "{} did not give the right password",
                    client.peer_addr()?.ip()
                ));
            }
            let status =
                "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm=\"pqwg\"";
            (status, "this proxy takes a user name and password".into())
        }
    };
    refuse(&client, status, &reason).await?;
    relay::hang_up(&client).await
}

/// Passes on one request, of whose body `early` has been read already, and its response.
async fn exchange(
    client: TcpStream,
    mut remote: &Stream,
    head: &[u8],
    body: Body,
    early: &[u8],
) -> io::Result<()> {
    let (local, responses) = (&client, remote);
    let upload = async move {
        remote.write_all(head).await?;
        copy_body(&mut BufReader::new(early.chain(Local(local))), &mut remote, body).await?;
        relay::discard(local).await?;
        remote.shutdown().await
    };
    let download = async {
        let mut reader = BufReader::new(responses);
        loop {
            let head = read_head(&mut reader).await.ok().flatten();
            let Some((head, is_final)) = head.and_then(|head| head::read_response(&head)) else {
                refuse(local, BAD_GATEWAY, "the server sent no HTTP/1 response").await?;
                return relay::hang_up(local).await.and(Err(ErrorKind::InvalidData.into()));
            };
            Local(local).write_all(&head).await?;
            if is_final {
                Local(local).write_all(reader.buffer()).await?;
                return relay::download(reader.into_inner(), local).await;
            }
        }
    };
    relay::join(local, responses, upload, download).await
}

/// Copies exactly the body. What follows it is another request, which may be for another server.
async fn copy_body(
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    body: Body,
) -> io::Result<()> {
    if let Body::Bytes(len) = body {
        return copy_exactly(from, to, len).await;
    }
    loop {
        let mut line = Vec::new();
        from.take(MAX_CHUNK_LINE).read_until(b'\n', &mut line).await?;
        let len = head::chunk_len(&line).ok_or(ErrorKind::InvalidData)?;
        to.write_all(format!("{len:x}\r\n").as_bytes()).await?;
        if len == 0 {
            return to.write_all(&read_head(from).await?.ok_or(ErrorKind::InvalidData)?).await;
        }
        copy_exactly(from, to, len).await?;
        if from.read_u16().await?.to_be_bytes() != *b"\r\n" {
            return Err(ErrorKind::InvalidData.into());
        }
        to.write_all(b"\r\n").await?;
    }
}

async fn copy_exactly(
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    len: u64,
) -> io::Result<()> {
    let copied = tokio::io::copy_buf(&mut from.take(len), to).await?;
    if copied == len { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// RFC 9112 has a server pass over an empty line before a request.
async fn read_request_head(
    reader: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<Option<Vec<u8>>> {
    match read_head(reader).await? {
        Some(head) if head.trim_ascii().is_empty() => read_head(reader).await,
        head => Ok(head),
    }
}

/// The lines up to and with an empty one. `None` if the stream ends first, or they are too long.
async fn read_head(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let (mut reader, mut head) = (reader.take(MAX_HEAD), Vec::new());
    loop {
        let start = head.len();
        reader.read_until(b'\n', &mut head).await?;
        match head[start..] {
            [] => return Ok(None),
            [b'\n'] | [b'\r', b'\n'] => return Ok(Some(head)),
            _ => {}
        }
    }
}

async fn refuse(client: &TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("pqwg: {reason}\n");
    let fields =
        format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", body.len());
    Local(client).write_all(format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}").as_bytes()).await
}

fn status(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::NotAllowed(_) | Refusal::NotAHost(_) | Refusal::Forbidden(_) => "403 Forbidden",
        Refusal::Busy => "503 Service Unavailable",
        Refusal::TimedOut(_) | Refusal::NoAnswer => "504 Gateway Timeout",
        _ => BAD_GATEWAY,
    }
}
