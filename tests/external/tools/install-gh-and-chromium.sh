#!/usr/bin/env bash
# Leaves the pinned gh in target/tools/gh/bin, and a Chromium in target/tools/chromium/bin.
set -euo pipefail
cd "$(dirname "$0")/../../.."

GH_VERSION=2.102.0
tools=$PWD/target/tools
browser=$tools/chromium

missing() {
    echo "$1" >&2
    exit 1
}

# Unpacks Debian's packages, with those of their dependencies that the machine lacks.
unpack_chromium() {
    local apt=(apt-get --quiet --yes -o Debug::NoLocking=1
        -o "Dir::State::lists=$browser/apt/lists" -o "Dir::Cache=$browser/apt")
    mkdir -p "$browser"/apt/{lists,archives}/partial
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends --reinstall \
        chromium chromium-common fonts-dejavu-core
    for package in "$browser"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$browser/root"
    done
    rm -r "$browser/apt"
    [[ -x $browser/root/usr/lib/chromium/chromium ]] || missing "apt has no Chromium here; install one and run this again"
    echo "<fontconfig><dir prefix='relative'>root/usr/share/fonts</dir></fontconfig>" >"$browser/fonts.conf"
    local libraries
    libraries=$(find "$browser/root" -name '*.so*' -printf '%h\n' | sort --unique | paste --serial --delimiters=:)
    launcher "LD_LIBRARY_PATH=$libraries" "FONTCONFIG_FILE=$browser/fonts.conf" "$browser/root/usr/lib/chromium/chromium"
}

# Tests give the agent a bare PATH, which a distribution's start-up script cannot work with.
launcher() {
    printf '#!%s\nexec /usr/bin/env %s"$@"\n' "$BASH" "$(printf '%q ' "PATH=/usr/bin:/bin" "$@")" >"$browser/bin/chromium"
    chmod +x "$browser/bin/chromium"
}

if [[ $("$tools/gh/bin/gh" --version 2>/dev/null) != "gh version $GH_VERSION"* ]]; then
    command -v micromamba >/dev/null || missing "micromamba is missing, and gh comes from conda-forge; install it and run this again"
    micromamba create --quiet --yes --prefix "$tools/gh" --channel conda-forge "gh=$GH_VERSION"
fi

# Chromium is not pinned, since Debian keeps only its latest.
mkdir -p "$browser/bin"
if "$browser/bin/chromium" --version &>/dev/null; then
    exit
elif found=$(command -v chromium || command -v google-chrome); then
    launcher "$found"
elif ! command -v apt-get >/dev/null; then
    missing "chromium is missing; install it and run this again"
elif ((EUID == 0)); then
    apt-get --quiet update
    DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes install --no-install-recommends chromium fonts-dejavu-core
    launcher /usr/bin/chromium
else
    unpack_chromium
fi
