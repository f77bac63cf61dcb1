package vmtest

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/agentproto"
	"github.com/xensock/xensock/internal/guest/component"
	"github.com/xensock/xensock/vmtest/internal/kernel"
	"github.com/xensock/xensock/vmtest/internal/preload"
	"github.com/xensock/xensock/vmtest/internal/tool"
	"github.com/xensock/xensock/vmtest/internal/xen"
)

var (
	qemuTool    = tool.Tool{Name: "qemu-system-x86_64", Package: "qemu-system-x86"}
	busyboxTool = tool.Tool{Name: "busybox", Package: "busybox-static"}

	virtioModules = []string{"virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio"}
	grantModules  = []string{"xen_evtchn", "xen_gntdev", "xen_gntalloc"}
	fileModules   = []string{"9p", "overlay"}
	relayModules  = []string{"tun"} // for xsctl relay

	// udev would load these.
	daxModules = map[MemoryDevice][]string{
		Pmem:   {"virtio_pmem", "nd_pmem", "dax_pmem", "device_dax"},
		NVDIMM: {"nfit", "nd_pmem", "dax_pmem", "device_dax"},
	}

	bootModules = map[agentproto.Role][]string{
		agentproto.QEMUGuest: slices.Concat(virtioModules, fileModules, relayModules),
		agentproto.Dom0:      slices.Concat(virtioModules, fileModules, grantModules, []string{"xenfs", "xen_netback", "bridge"}),
		agentproto.DomU:      slices.Concat([]string{"xen_netfront", "9pnet_xen"}, fileModules, grantModules, relayModules),
		agentproto.KVMHost:   slices.Concat(virtioModules, fileModules, []string{"kvm_amd", "tun", "bridge"}),
	}
)

// innerInitramfs is the file in a simulated host's agentproto.RunDir that its guests boot from.
const innerInitramfs = "initramfs"

// initScript does only what must happen before the host's programs can run, and
// leaves the rest to the agent. A shell stays as process 1 to reap orphans. If
// either script ends, the kernel panics and the machine stops.
const initScript = `#!/busybox sh
set -e
for module in %s; do /busybox insmod /$module.ko; done
/busybox mount -t 9p -o ro,cache=loose,%s ` + rootTag + ` /host
if [ -d /preload ]; then
	/busybox mount -t overlay -o ro,lowerdir=/preload:/host overlay /host
	# switch_root empties the initramfs, but spares what is under a mount.
	/busybox mount -t tmpfs tmpfs /preload
fi
/busybox mount -t devtmpfs devtmpfs /host/dev
%s
/busybox mount -t tmpfs -o mode=755 tmpfs /host/run
/busybox cp -a /agent /host` + agentproto.RunDir + `
export PATH=` + systemPath + `
exec /busybox switch_root /host /bin/sh -c '` + agentproto.RunDir + `/xsvm agent; exit'
`

// awaitDAX is for initScript, since the kernel makes that device in the background.
const awaitDAX = `tries=0
until /busybox ls /host/dev/dax* >/host/dev/null 2>&1; do
	[ $((tries += 1)) -le 600 ] || { echo "the region gave no DAX device: the kernel needs NVDIMM_DAX"; exit 1; }
	/busybox usleep 50000
done`

// An image is what every guest of a cluster boots from.
type image struct {
	qemu       string
	kernel     kernel.Kernel
	kernelFile *os.File
	initramfs  *os.File // for QEMU's own kernel, which is the host's if there is a simulated one
	xen        xen.Xen  // zero unless that is the hypervisor
	xenstored  agentproto.Xenstored
	components map[string][]string // as in agentproto.Setup
}

func newImage(ctx context.Context, cfg Config, cacheDir string) (*image, error) {
	var img image
	var err error
	if img.qemu, err = qemuTool.Path(); err != nil {
		return nil, err
	}
	busybox, err := readBusybox()
	if err != nil {
		return nil, err
	}
	// Guests get a copy of the agent, so rebuilding xsvm does not disturb them.
	agent, err := os.ReadFile(filepath.Join(cfg.BinDir, "xsvm"))
	if err != nil {
		return nil, err
	}
	if img.kernel, err = kernel.Find(ctx, cacheDir, cfg.progress); err != nil {
		return nil, err
	}
	files := []cpioEntry{
		{"host", unix.S_IFDIR | 0o755, nil},
		{"agent", unix.S_IFDIR | 0o755, nil},
		{"agent/xsvm", unix.S_IFREG | 0o755, agent},
		{"busybox", unix.S_IFREG | 0o755, busybox},
	}
	img.components = component.Built(cfg.BinDir)
	// These are the roles of the innermost machine and of those around it.
	roles := []agentproto.Role{agentproto.QEMUGuest}
	if cfg.Accel == NestedKVM {
		roles = []agentproto.Role{agentproto.QEMUGuest, agentproto.KVMHost}
	}
	if cfg.Hypervisor == Xen {
		roles = []agentproto.Role{agentproto.DomU, agentproto.Dom0}
		if img.xenstored, err = chosenXenstored(); err != nil {
			return nil, err
		}
		if img.xen, err = xen.Find(ctx, cacheDir, cfg.progress); err != nil {
			return nil, err
		}
	}
	var archive []byte
	for _, role := range roles {
		if role.IsHost() {
			files = append(files, cpioEntry{"agent/" + innerInitramfs, unix.S_IFREG | 0o644, archive})
		}
		if archive, err = buildInitramfs(ctx, img.kernel, role, cfg, files); err != nil {
			return nil, err
		}
	}

	if img.initramfs, err = memoryFile("xsvm-initramfs"); err != nil {
		return nil, err
	}
	_, err = img.initramfs.Write(archive)
	if err == nil {
		img.kernelFile, err = os.Open(img.kernel.Image)
	}
	if err != nil {
		img.initramfs.Close()
		return nil, err
	}
	return &img, nil
}

func (img *image) close() { closeFiles(img.initramfs, img.kernelFile) }

// buildInitramfs adds the modules, the init script and the copies of a role to files.
func buildInitramfs(ctx context.Context, k kernel.Kernel, role agentproto.Role, cfg Config, files []cpioEntry) ([]byte, error) {
	wanted := bootModules[role]
	await := ""
	portable := cfg.Portable && !role.IsHost()
	if portable {
		wanted = slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return strings.HasPrefix(name, "9p") })
	}
	if cfg.MemoryDevice.isDAX() && !role.IsHost() {
		wanted = slices.Concat(wanted, daxModules[cfg.MemoryDevice])
		await = awaitDAX
	}
	modules, err := k.Load(ctx, wanted...)
	if err != nil {
		return nil, err
	}
	files = slices.Clone(files)
	var names []string
	for _, m := range modules {
		names = append(names, m.Name)
		files = append(files, cpioEntry{m.Name + ".ko", unix.S_IFREG | 0o644, m.Data})
	}
	script := fmt.Appendf(nil, initScript, strings.Join(names, " "), role.MountOptions(), await)
	if portable {
		script = fmt.Appendf(nil, portableScript, strings.Join(names, " "), await)
		files = append(files, portableRoot(cfg)...)
	} else if role == agentproto.DomU {
		// This is a layer for the top of the guest's root. Each of its file operations
		// takes milliseconds, because it goes through a program in dom0.
		files = append(files, copyEntries("preload", preload.Startup)...)
	}
	return cpio(append(files, cpioEntry{"init", unix.S_IFREG | 0o755, script})), nil
}

func readBusybox() ([]byte, error) {
	path, err := busyboxTool.Path()
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	program, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if slices.ContainsFunc(program.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP }) {
		return nil, fmt.Errorf("%s needs shared libraries, which a booting guest lacks (install the %s package)", path, busyboxTool.Package)
	}
	return data, nil
}

type cpioEntry struct {
	name string
	mode uint32
	data []byte
}

// cpio makes an archive in the kernel's "newc" format.
func cpio(entries []cpioEntry) []byte {
	w := new(bytes.Buffer)
	const headerSize = 110
	padding := func(n int) string { return "\x00\x00\x00"[:-n&3] }
	for i, e := range append(entries, cpioEntry{name: "TRAILER!!!"}) {
		name := e.name + "\x00"
		fmt.Fprint(w, "070701")
		// Inode, mode, owner, group, links, time, size, four device numbers,
		// the size of the name, and an unused checksum.
		for _, field := range []int{i + 1, int(e.mode), 0, 0, 1, 0, len(e.data), 0, 0, 0, 0, len(name), 0} {
			fmt.Fprintf(w, "%08x", field)
		}
		fmt.Fprintf(w, "%s%s%s%s", name, padding(headerSize+len(name)), e.data, padding(len(e.data)))
	}
	return w.Bytes()
}

// portableScript is initScript for a guest whose root is a directory of its initramfs.
const portableScript = `#!/busybox sh
set -e
for module in %s; do /busybox insmod /$module.ko; done
/busybox mkdir -p /host/dev /host/etc /host/tmp /host/run
/busybox chmod 1777 /host/tmp
/busybox mount -t devtmpfs devtmpfs /host/dev
%s
/busybox mv /agent /host` + agentproto.RunDir + `
: >/host` + agentproto.PortableMark + `
/busybox mv /busybox /host/busybox
/host/busybox chroot /host /busybox --install -s /usr/bin
export PATH=` + systemPath + `
exec /host/busybox chroot /host /bin/sh -c '` + agentproto.RunDir + `/xsvm agent; exit'
`

// portableRoot returns the files that make up the root of a portable guest.
func portableRoot(cfg Config) []cpioEntry {
	return copyEntries("host", slices.Concat(preload.Startup, preload.Standalone, cfg.Carry, []string{
		cfg.Dir, filepath.Join(cfg.Dir, "*"), filepath.Join(cfg.BinDir, "*"), filepath.Join(cfg.BinDir, "../lib/openmpi/*"),
	}))
}

// copyEntries puts the host's files that match the patterns under a directory of an initramfs.
func copyEntries(dir string, patterns []string) []cpioEntry {
	kinds := map[fs.FileMode]uint32{0: unix.S_IFREG, fs.ModeDir: unix.S_IFDIR, fs.ModeSymlink: unix.S_IFLNK}
	entries := []cpioEntry{{dir, unix.S_IFDIR | 0o755, nil}}
	for _, f := range preload.Collect(patterns) {
		entries = append(entries, cpioEntry{dir + f.Path, kinds[f.Mode.Type()] | uint32(f.Mode.Perm()), f.Data})
	}
	return entries
}

// resumable returns the stream to a portable guest, over a line that will not be replaced.
func resumable(line io.ReadWriteCloser) io.ReadWriteCloser {
	stream := agentproto.NewResumable()
	go func() {
		defer stream.Close()
		stream.Carry(line)
	}()
	return stream
}
