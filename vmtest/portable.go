package vmtest

import (
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
	"github.com/xensock/xensock/vmtest/internal/preload"
)

// portableScript is initScript for a guest whose root is a directory of its initramfs.
const portableScript = `#!/busybox sh
set -e
for module in %s; do /busybox insmod /$module.ko; done
/busybox mkdir -p /host/dev /host/etc /host/tmp /host/run
/busybox chmod 1777 /host/tmp
/busybox mount -t devtmpfs devtmpfs /host/dev
%s
/busybox mv /agent /host` + wire.RunDir + `
: >/host` + wire.PortableMark + `
/busybox mv /busybox /host/busybox
/host/busybox chroot /host /busybox --install -s /usr/bin
export PATH=` + systemPath + `
exec /host/busybox chroot /host /bin/sh -c '` + wire.RunDir + `/xsvm agent; exit'
`

// carried is the root of a portable guest.
func carried(cfg Config) []cpioEntry {
	return copies("host", slices.Concat(preload.Startup, preload.Standalone, cfg.Carry, []string{
		cfg.Dir, filepath.Join(cfg.Dir, "*"), filepath.Join(cfg.BinDir, "*"), filepath.Join(cfg.BinDir, "../lib/openmpi/*"),
	}))
}

// copies puts the host's files that match the patterns under a directory of an initramfs.
func copies(dir string, patterns []string) []cpioEntry {
	kinds := map[fs.FileMode]uint32{0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK}
	entries := []cpioEntry{{dir, unix.S_IFDIR | 0o755, nil}}
	for _, f := range preload.Collect(patterns) {
		entries = append(entries, cpioEntry{dir + f.Path, kinds[f.Mode.Type()] | uint32(f.Mode.Perm()), f.Data})
	}
	return entries
}

// relayed speaks to a portable guest over a line that will not be replaced.
func relayed(line io.ReadWriteCloser) io.ReadWriteCloser {
	relay := wire.NewRelay()
	go func() {
		defer relay.Close()
		relay.Carry(line)
	}()
	return relay
}
