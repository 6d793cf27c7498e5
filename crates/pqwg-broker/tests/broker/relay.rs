//! A path to the broker that can break.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

/// The sizes in this crate's PROTOCOL.md. The sides take turns, and the broker is first.
pub const ASKING: &[usize] = &[32, 64, 40, 105, 129];
pub const JOINING: &[usize] = &[32, 64, 17 + 524_208, 1804, 1616, 48, 129];

/// Relays one connection. It reads these messages, loses the last and hangs up. The thread returns them.
pub fn lose_last(broker: SocketAddr, lens: &[usize]) -> (SocketAddr, JoinHandle<Vec<Vec<u8>>>) {
    let (listener, lens) = (TcpListener::bind("127.0.0.1:0").unwrap(), lens.to_vec());
    let address = listener.local_addr().unwrap();
    let relay = move || {
        let device = listener.accept().unwrap().0;
        let mut ends = [TcpStream::connect(broker).unwrap(), device];
        let mut messages: Vec<_> = lens.iter().map(|&len| vec![0; len]).collect();
        for (number, message) in messages.iter_mut().enumerate() {
            ends[number % 2].read_exact(message).unwrap();
            if number + 1 < lens.len() {
                ends[1 - number % 2].write_all(message).unwrap();
            }
        }
        messages
    };
    (address, thread::spawn(relay))
}
