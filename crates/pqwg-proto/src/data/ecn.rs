//! Congestion marks across the tunnel (RFC 6040). DSCP stays inside, since it tells what the traffic is.

use crate::DropReason;

const NOT_ECT: u8 = 0b00;
const ECT_1: u8 = 0b01;
const ECT_0: u8 = 0b10;
pub(crate) const CE: u8 = 0b11;

/// The ECN field of an IP packet.
pub(super) fn of(packet: &[u8]) -> u8 {
    match packet {
        [0x40..=0x4f, tos, ..] => tos & CE,
        [0x60..=0x6f, class, ..] => class >> 4 & CE,
        _ => NOT_ECT,
    }
}

/// Carries the outer header's field into a well-formed packet. One that met congestion and
/// cannot say so is dropped, as the router would have dropped it.
pub(crate) fn decapsulate(outer: u8, packet: &mut [u8]) -> Result<(), DropReason> {
    match (of(packet), outer) {
        (NOT_ECT, CE) => return Err(DropReason::Congestion),
        (ECT_0 | ECT_1, CE) | (ECT_0, ECT_1) => {}
        _ => return Ok(()),
    }
    match packet {
        [first @ 0x40..=0x4f, tos, _, _, _, _, _, _, _, _, high, low, ..] => {
            let old = u16::from_be_bytes([*first, *tos]);
            *tos = *tos & !CE | outer;
            // Mended (RFC 1624) and not made anew, so that a wrong checksum stays wrong.
            let words = [!u16::from_be_bytes([*high, *low]), !old, old & !0xff | u16::from(*tos)];
            [*high, *low] = crate::ip::checksum(&[words.map(u16::to_be_bytes).as_flattened()]);
        }
        [_, class, ..] => *class = *class & !(CE << 4) | outer << 4,
        _ => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ip::checksum;

    #[test]
    fn decapsulation_follows_figure_4_of_rfc_6040_and_keeps_the_rest() {
        // For outer Not-ECT, ECT(0), ECT(1) and CE.
        let table = [
            (0b00, [Some(0b00), Some(0b00), Some(0b00), None]),
            (0b10, [Some(0b10), Some(0b10), Some(0b01), Some(0b11)]),
            (0b01, [Some(0b01), Some(0b01), Some(0b01), Some(0b11)]),
            (0b11, [Some(0b11); 4]),
        ];
        let v4 = |ecn: u8| {
            let mut header = [0x5a; 20];
            [header[0], header[1], header[10], header[11]] = [0x45, 0xb8 | ecn, 0, 0];
            [header[10], header[11]] = checksum(&[&header]);
            header.to_vec()
        };
        let v6 = |ecn: u8| [&[0x6b, 0x8f | ecn << 4][..], &[0x5a; 38]].concat();
        for (inner, row) in table {
            for (outer, expected) in [0b00, 0b10, 0b01, 0b11].into_iter().zip(row) {
                for make in [&v4 as &dyn Fn(u8) -> Vec<u8>, &v6] {
                    let mut packet = make(inner);
                    let result = decapsulate(outer, &mut packet).ok().map(|()| packet);
                    assert_eq!(result, expected.map(make), "{inner:02b} in {outer:02b}");
                }
            }
        }
    }
}
