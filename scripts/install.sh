#!/bin/sh
# Installs the ac-agent command for this user, in $AC_AGENT_PREFIX or ~/.local. Given arguments, it
# then runs `ac-agent install` with them:
#
#   curl -fsSL @SOURCE@/@CHANNEL@/install.sh | sh -s -- --console URL
set -eu

SOURCE='@SOURCE@'
KEY='@KEY@'
VERSION='@VERSION@'
CHANNEL='@CHANNEL@'
CHECKSUMS='@CHECKSUMS@'

fail() {
    echo "install.sh: $1" >&2
    exit 1
}

# All is in a function, so that a download of this script that is cut short does nothing.
main() {
    system=$(uname -s -m | tr 'A-Z ' 'a-z-' | sed 's/darwin/macos/; s/arm64/aarch64/')
    expected=$(echo "$CHECKSUMS" | tr ' ' '\n' | sed -n "s/^$system=//p")
    [ -n "$expected" ] || fail "ac-agent $VERSION has no build for $system"

    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    url=$SOURCE/v$VERSION/ac-agent-$VERSION-$system.tar.gz
    if command -v curl >/dev/null; then
        curl -fsSL -o "$work/archive" "$url"
    else
        wget -q -O "$work/archive" "$url"
    fi || fail "cannot download $url"
    actual=$({ sha256sum || shasum -a 256; } <"$work/archive" 2>/dev/null) || fail "sha256sum is missing"
    [ "${actual%% *}" = "$expected" ] || fail "$url is cut short or altered, so nothing was installed"
    tar -C "$work" -xzf "$work/archive"

    content=$work/ac-agent-$VERSION prefix=${AC_AGENT_PREFIX:-$HOME/.local}
    share=$prefix/share program=$prefix/bin/ac-agent
    mkdir -p "$prefix/bin" "$share/man/man1" "$share/bash-completion/completions" \
        "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
    # Renamed into place, since the old one may be running.
    cp "$content/ac-agent" "$program.new"
    mv -f "$program.new" "$program"
    cp "$content"/man/*.1 "$share/man/man1"
    cp "$content/completions/ac-agent.bash" "$share/bash-completion/completions/ac-agent"
    cp "$content/completions/_ac-agent" "$share/zsh/site-functions"
    cp "$content/completions/ac-agent.fish" "$share/fish/vendor_completions.d"
    echo "Installed ac-agent $VERSION as $program."
    case :$PATH: in
        *:"$prefix/bin":*) ;;
        *) echo "Add $prefix/bin to your PATH." ;;
    esac

    previous=
    for word; do
        case $previous$word in
            --profile=*) export AC_AGENT_PROFILE="${word#--profile=}" ;;
        esac
        previous=
        [ "$word" != --profile ] || previous=--profile=
    done
    "$program" upgrade --check --source "$SOURCE" --key "$KEY" --channel "$CHANNEL" "$VERSION" >/dev/null ||
        echo "The source of upgrades could not be set; see \`ac-agent upgrade --help\`." >&2
    if [ $# -gt 0 ]; then
        "$program" install "$@"
    else
        echo "Next: \`ac-agent install --console URL\`, or \`ac-agent up\` to try it on this machine."
    fi
}

main "$@"
