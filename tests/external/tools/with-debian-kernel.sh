#!/bin/bash
# Run as root: with-debian-kernel.sh CACHE CMD...
#
# Runs CMD as root under Debian's own kernel (6.1 in bookworm), emulated, and exits with 0 if CMD does.
# The guest has cgroup v2, overlayfs and no network device. It sees this machine's files read-only,
# but for an empty /run, and an ext4 disk that holds /tmp, /var/tmp and a copy of the current folder.
# Needs qemu-system-x86, busybox-static, cpio, kmod and e2fsprogs. The kernel is kept in CACHE.
set -euo pipefail
PATH=$PATH:/usr/sbin
cache=$(realpath -m "$1")
shift

mkdir -p "$cache"
(
    cd "$cache"
    flock 9
    if [[ ! -d kernel ]]; then
        rm -rf unpacked linux-image-*.deb
        apt-get download -qq "$(apt-cache depends linux-image-amd64 | awk '/Depends/ && !seen++ {print $2}')"
        dpkg-deb -x linux-image-*.deb unpacked
        depmod -b unpacked "$(ls unpacked/lib/modules)"
        rm linux-image-*.deb
        mv unpacked kernel
    fi
) 9>"$cache/lock"
version=$(ls "$cache/kernel/lib/modules")

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/initrd/{bin,dev,disk,host,modules} "$work/disk"
mkdir -m 1777 "$work"/disk/{tmp,var-tmp}
cp -a . "$work/disk/current"
printf 'cd %q && exec %s\n' "$PWD" "${*@Q}" >"$work/initrd/command"
printf %s "$PWD" >"$work/initrd/folder"
mkfs.ext4 -q -O ^has_journal -d "$work/disk" "$work/disk.img" 4G >/dev/null

cp "$(command -v busybox)" "$work/initrd/bin"
number=10
modprobe -d "$cache/kernel" -S "$version" --show-depends -a virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
    while read -r module; do cp "$module" "$work/initrd/modules/$((number++)).ko"; done
cat >"$work/initrd/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t devtmpfs dev /dev
mount -t ext4 /dev/vda /disk
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
cd /host
mount -t proc proc proc
mount -t sysfs sys sys
mount -t cgroup2 cgroup sys/fs/cgroup
echo +cpu +memory +pids >sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs dev dev
mkdir dev/pts dev/shm
mount -t devpts -o ptmxmode=666 pts dev/pts
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
mount -t tmpfs tmpfs dev/shm
mount -t tmpfs -o mode=755 tmpfs run
mount --bind /disk/tmp tmp
mount --bind /disk/var-tmp var/tmp
mkdir -p "/host$(cat /folder)"
mount --bind /disk/current "/host$(cat /folder)"
cp /command run/command
ip link set lo up
# Process 1 stays a shell, which reaps orphans, and must not exit before the power is off.
exec switch_root /host /bin/sh -c \
    'PATH=/usr/sbin:/usr/bin bash /run/command; echo "guest-status $?"; echo o >/proc/sysrq-trigger; while :; do :; done'
INIT
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | cpio --quiet -o -H newc) >"$work/initrd.cpio"

timeout "${GUEST_SECONDS:-600}" qemu-system-x86_64 -accel tcg -cpu max -m 2G -smp 2 \
    -nic none -display none -monitor none -serial stdio -no-reboot \
    -kernel "$cache/kernel/boot/vmlinuz-$version" -initrd "$work/initrd.cpio" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off" \
    -drive "file=$work/disk.img,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$work/log"
grep -q '^guest-status 0' "$work/log"
