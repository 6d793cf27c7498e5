//! What a server decides for its clients.
#![forbid(unsafe_code)]

pub mod qr;
