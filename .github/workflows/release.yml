# Publishes a release for each tag such as v3.1.0. docs/upgrades.md says how to set the keys.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { system: linux-x86_64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { system: linux-aarch64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { system: macos-aarch64, runner: macos-15, target: aarch64-apple-darwin }
          - { system: macos-x86_64, runner: macos-15, target: x86_64-apple-darwin }
          - { system: windows-x86_64, runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v5
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes musl-tools
      - run: rustup toolchain install 1.95.0 --profile minimal --target ${{ matrix.target }}
      # The script runs jobs, which should get the sandbox that most machines have.
      - if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0 && python3 benches/release.py
      - if: runner.os != 'Linux'
        run: cargo build --locked --profile dist --target ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}
          path: |
            target/${{ matrix.target }}/dist/ac-agent
            target/${{ matrix.target }}/dist/ac-agent.exe

  publish:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      CHANNEL: ${{ contains(github.ref_name, '-') && 'beta' || 'stable' }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: builds
      - run: sudo apt-get update && sudo apt-get install --yes minisign
      - name: Sign
        env:
          SECRET_KEY: ${{ secrets.MINISIGN_SECRET_KEY }}
          PUBLIC_KEY: ${{ vars.MINISIGN_PUBLIC_KEY }}
        run: |
          umask 077
          echo "$SECRET_KEY" >"$RUNNER_TEMP/key"
          echo "$PUBLIC_KEY" >"$RUNNER_TEMP/key.pub"
          umask 022
          chmod +x builds/*/*
          builds=()
          for system in linux-x86_64 linux-aarch64 macos-aarch64 macos-x86_64 windows-x86_64; do
            builds+=("$system=$(echo builds/$system/*)")
          done
          scripts/release --secret-key "$RUNNER_TEMP/key" --public-key "$RUNNER_TEMP/key.pub" \
            --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download" \
            --channel "$CHANNEL" --out out "${builds[@]}"
      - name: Publish
        run: |
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md \
            --prerelease="$([[ $CHANNEL == beta ]] && echo true || echo false)" out/"$GITHUB_REF_NAME"/*
          gh release view "$CHANNEL" >/dev/null ||
            gh release create "$CHANNEL" --prerelease --notes "The newest release of this channel."
          gh release upload "$CHANNEL" --clobber out/"$CHANNEL"/*
