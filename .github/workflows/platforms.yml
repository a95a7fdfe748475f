name: Platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
          - { runner: windows-2025, target: x86_64-pc-windows-gnu }
          - { runner: windows-11-arm, target: aarch64-pc-windows-msvc }
    defaults:
      run:
        shell: bash
    env:
      CARGO_INCREMENTAL: 0
      RUSTUP_TOOLCHAIN: 1.95.0-${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install --profile minimal "$RUSTUP_TOOLCHAIN"
      - name: Raise the limit on descriptors, and test
        run: |
          [ "$RUNNER_OS" = Windows ] || ulimit -n 4096
          cargo test --locked --no-fail-fast --all-features -p procworker -p procworker-tests --lib --tests
