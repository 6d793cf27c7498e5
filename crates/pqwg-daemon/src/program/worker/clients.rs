//! Serves the control socket's protocol on one connection.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, poll};
use pqwg_config::config::SecretBuffer;
use pqwg_config::uapi::{self, Command, Decoder};
use pqwg_tunnel::{Error, Tunnel};
use zeroize::Zeroizing;

use crate::sys;

const BLOCK: usize = 32 << 10;
const IDLE_MILLIS: u16 = 500;

pub(crate) fn serve(connection: UnixStream, tunnel: &Tunnel) {
    let _ = answer_all(&connection, tunnel);
    sys::release_memory();
}

fn answer_all(mut connection: &UnixStream, tunnel: &Tunnel) -> io::Result<()> {
    let (mut decoder, mut line) = (Decoder::new(), SecretBuffer::default());
    let mut block = Zeroizing::new(vec![0; BLOCK]);
    while let len @ 1.. = connection.read(&mut block)? {
        for piece in block[..len].split_inclusive(|&byte| byte == b'\n') {
            // What is kept of a line that is too long is still too long, so the decoder refuses it.
            if line.len() <= uapi::MAX_LINE {
                line.push(piece);
            }
            if !piece.ends_with(b"\n") {
                continue;
            }
            let failure = match decoder.feed(&std::mem::take(&mut line)) {
                Ok(None) => continue,
                Ok(Some(Command::Get { public_keys })) => {
                    send_status(connection, tunnel, public_keys)?;
                    continue;
                }
                Ok(Some(Command::Set(request))) => match tunnel.apply(request) {
                    Err(warning @ Error::NotWithdrawn { .. }) => {
                        connection
                            .write_all(uapi::encode_set_warning(&warning.to_string()).as_bytes())?;
                        continue;
                    }
                    result => result.err().map(|error| (error.errno(), error.to_string())),
                },
                Err(error) => Some((error.errno(), error.to_string())),
            };
            let result = failure.as_ref().map_or(Ok(()), |(errno, text)| Err((*errno, &**text)));
            connection.write_all(uapi::encode_set_reply(result).as_bytes())?;
        }
        // A client may stay connected long after it has removed many peers.
        if poll(&mut [PollFd::new(connection.as_fd(), PollFlags::POLLIN)], IDLE_MILLIS) == Ok(0) {
            sys::release_memory();
        }
    }
    Ok(())
}

fn send_status(mut connection: &UnixStream, tunnel: &Tunnel, public_keys: bool) -> io::Result<()> {
    let mut status = tunnel.status().map_err(io::Error::other)?;
    status.dropped_log_lines = pqwg_log::dropped();
    let mut unsent = SecretBuffer::default();
    for chunk in uapi::encode_status(&status, public_keys) {
        unsent.push(&*chunk);
        if unsent.len() >= BLOCK {
            connection.write_all(&std::mem::take(&mut unsent))?;
        }
    }
    connection.write_all(&unsent)
}
