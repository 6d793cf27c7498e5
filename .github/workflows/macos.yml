name: macOS

on:
  push:
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install 1.94.0 --profile minimal && rustup default 1.94.0
      - name: Test
        run: cargo test --workspace --locked
      - name: Check the Swift
        run: brew install swiftlint && mobile/check bindings swift

  # Apart from the tests, so that each says what it finds whatever becomes of the other.
  tunnel:
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install 1.94.0 --profile minimal && rustup default 1.94.0
      - name: Build
        run: cargo build --locked -p pqwg-cli
      - name: Carry traffic, and leave the Mac as it was
        timeout-minutes: 5
        run: sudo tests/macos/run "$PWD/target/debug/pqwg"
