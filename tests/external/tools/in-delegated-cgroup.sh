#!/bin/bash
# Run as root, in a guest of with-debian-kernel.sh: in-delegated-cgroup.sh CMD...
# CMD runs as uid 61234 in the cgroup /user/session. That user owns /user, as under a user's systemd.
set -eu
mkdir -p /sys/fs/cgroup/user/session
echo +cpu +memory +pids >/sys/fs/cgroup/user/cgroup.subtree_control
chown -R 61234:61234 /sys/fs/cgroup/user
echo $$ >/sys/fs/cgroup/user/session/cgroup.procs
exec setpriv --reuid=61234 --regid=61234 --clear-groups env -i PATH=/usr/bin:/bin TERM=dumb "$@"
