name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: 0
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # Most end-to-end tests run on Linux only. docs/platforms.md says what the other two run.
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      # Tests compare generated text with the checked-in files.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - uses: Swatinem/rust-cache@v2
      - run: cargo clippy --locked --all-targets -- --deny warnings
      - run: cargo test --locked --no-fail-fast
      - name: The sandbox's conformance suite, with Seatbelt
        if: runner.os == 'macOS'
        run: tests/sandbox/run
      - name: The same with Landlock, and then with the step that doctor gives for namespaces
        if: runner.os == 'Linux'
        run: |
          as_root() { sudo --preserve-env env "PATH=$PATH" CARGO_TARGET_DIR=/tmp/target "$@"; }
          as_root AC_TEST_SANDBOXES='landlock old-landlock' tests/sandbox/run
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          as_root AC_TEST_SANDBOXES=namespaces tests/sandbox/run
      # Releases for Linux are built with musl. The tests that are left out preload a library.
      - name: Test the build for musl
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install --yes musl-tools
          rustup target add x86_64-unknown-linux-musl
          cargo test --locked --target x86_64-unknown-linux-musl -- --skip power_cuts --skip slow_disk
      # tests/external has the real systemd, and only stand-ins for these two managers.
      - name: Install, restart and remove the service
        if: runner.os != 'Linux'
        run: |
          export USERDOMAIN=WORKGROUP # As over ssh on Windows.
          for command in install restart uninstall; do target/debug/ac-agent "$command"; done
      - name: The same as a user who is not at the desktop
        if: runner.os == 'macOS'
        run: |
          sudo sysadminctl -addUser headless -password "$(uuidgen)"
          sudo createhomedir -c -u headless
          user=$(id -u headless)
          cp target/debug/ac-agent /Users/Shared/ && cd /Users/Shared
          # A login over ssh makes this domain.
          sudo launchctl print "user/$user" >/dev/null || sudo launchctl bootstrap "user/$user"
          agent() { sudo launchctl asuser "$user" sudo -i -u headless /Users/Shared/ac-agent "$@"; }
          agent install
          sudo launchctl print "user/$user/ac-agent"
          agent restart
          agent uninstall
