//! The `pqwg` command.

fn main() {}
