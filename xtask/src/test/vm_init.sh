#!/busybox sh
# The guest's first program. It lays a file system in memory over the host's files, and starts systemd on the result.
# `/target-path` holds the path of the target folder, which is the only part of the host that the guest can change.
set -e
/busybox mkdir /bin /lower /changes /guest
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

share="mount -t 9p -o trans=virtio,msize=512000,cache=loose"
$share,ro root /lower
mount -t tmpfs none /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work none /guest
for kind in proc:proc sysfs:sys devtmpfs:dev tmpfs:tmp tmpfs:run tmpfs:etc/systemd/system; do
    mount -t "${kind%:*}" none "/guest/${kind#*:}"
done
target=$(cat /target-path)
mkdir -p "/guest$target"
$share target "/guest$target"

# The guest has none of the host's disks, services or identity.
cd /guest
rm -f etc/fstab etc/crypttab etc/machine-id .dockerenv
echo 0123456789abcdef0123456789abcdef > etc/machine-id
chmod 755 run etc/systemd/system
for unit in sysinit.target sockets.target basic.target; do printf '[Unit]\nDefaultDependencies=no\n' > etc/systemd/system/$unit; done
for unit in lib/systemd/system/sysinit.target.wants/* lib/systemd/system/sockets.target.wants/*; do
    case $unit in *journald*) ;; *) ln -sf /dev/null "etc/systemd/system/${unit##*/}" ;; esac
done
mkdir -p run/systemd/system-generators
for generator in lib/systemd/system-generators/*; do ln -s /dev/null "run/systemd/system-generators/${generator##*/}"; done
cp /tests.sh run/rprofd-guest.sh
cat > etc/systemd/system/tests.service <<UNIT
[Unit]
Wants=systemd-journald.service
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
ExecStart=/bin/bash /run/rprofd-guest.sh
Environment=HOME=/tmp RPROFD_GUEST=1
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
mount --move . /
exec chroot . /lib/systemd/systemd --unit=tests.service --show-status=no
