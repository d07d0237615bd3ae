#!/usr/bin/env bash
# Runs a command beside mock_internet.py. Run it as root, in new network and mount namespaces.
#
# 11.0.0.0/24 stands for the internet, 10.1.0.0/24 for the local network, and 12.0.0.1 is the
# machine's own public address. All of them are on the loopback, and there is no route out.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
[[ $(ip -o link | grep -c ' state UP ') == 0 ]] || { echo "this network is not a new one" >&2; exit 1; }
ip link set lo up
ip address add 12.0.0.1/32 dev lo
ip route add local 11.0.0.0/24 dev lo src 12.0.0.1
ip route add local 10.1.0.0/24 dev lo src 12.0.0.1
resolver=$(mktemp)
echo 'nameserver 127.0.0.53' >"$resolver"
chmod 644 "$resolver"
mount --bind "$resolver" /etc/resolv.conf

coproc mock { exec python3 "$(dirname "$0")/mock_internet.py"; }
server=$!
trap 'kill "$server"; umount /etc/resolv.conf; rm "$resolver"' EXIT
read -r _ <&"${mock[0]}"
"$@"
