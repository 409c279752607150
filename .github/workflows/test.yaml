name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/flotilla
            target
          key: test-${{ hashFiles('Cargo.lock', 'tests/src/programs/catalog.rs') }}
      - run: cargo fetch --locked
      - run: cargo xtask test
      - run: cargo xtask demo
      - run: cargo fmt --all --check
      - run: cargo clippy --workspace --all-targets -- -D warnings

  dependencies:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check licenses sources bans
