//! Just enough IPv4 and ICMP to ping without another program.

use super::Side;

pub(super) const IP_HEADER_LEN: usize = 20;
pub(super) const ICMP: u8 = 1;
/// The protocol number set aside for experiments.
pub(super) const EXPERIMENT: u8 = 253;
pub(super) const ECHO_REQUEST: u8 = 8;
pub(super) const ECHO_REPLY: u8 = 0;

pub(super) fn echo(kind: u8, sequence: u16) -> Vec<u8> {
    let mut message =
        [&[kind, 0, 0, 0, b'p', b'q'][..], &sequence.to_be_bytes(), b"pqwg demo!"].concat();
    fill_checksum(&mut message, 2);
    message
}

pub(super) fn ip(from: Side, to: Side, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = ((IP_HEADER_LEN + payload.len()) as u16).to_be_bytes();
    let start = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, protocol, 0, 0];
    let mut packet =
        [&start[..], &from.address().octets(), &to.address().octets(), payload].concat();
    fill_checksum(&mut packet[..IP_HEADER_LEN], 10);
    packet
}

fn fill_checksum(bytes: &mut [u8], offset: usize) {
    let sum = bytes.as_chunks().0.iter().fold(0, |sum: u16, &word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(word));
        sum + u16::from(carry)
    });
    bytes[offset..offset + 2].copy_from_slice(&(!sum).to_be_bytes());
}
