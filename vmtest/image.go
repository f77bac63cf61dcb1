package vmtest

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/vmtest/internal/kernel"
	"github.com/xensock/xensock/vmtest/internal/tool"
	"github.com/xensock/xensock/vmtest/internal/wire"
)

var (
	qemuTool    = tool.Tool{Name: "qemu-system-x86_64", Package: "qemu-system-x86"}
	busyboxTool = tool.Tool{Name: "busybox", Package: "busybox-static"}

	bootModules = []string{"virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p", "overlay"}
)

// initScript does only what must happen before the host's programs can run, and
// leaves the rest to the agent. A shell stays as process 1 to reap orphans. If
// either script ends, the kernel panics and QEMU exits.
const initScript = `#!/busybox sh
set -e
for module in %s; do /busybox insmod /$module.ko; done
/busybox mount -t 9p -o ro,cache=loose,` + wire.MountOptions + ` ` + rootTag + ` /host
/busybox mount -t devtmpfs devtmpfs /host/dev
/busybox mount -t tmpfs -o mode=755 tmpfs /host/run
/busybox cp -a /agent /host` + wire.RunDir + `
export PATH=` + systemPath + `
exec /busybox switch_root /host /bin/sh -c '` + wire.RunDir + `/xsvm agent; exit'
`

// An image is what every guest of a cluster boots from.
type image struct {
	qemu      string
	kernel    kernel.Kernel
	initramfs *os.File
}

func newImage(ctx context.Context, cfg Config, cacheDir string) (*image, error) {
	qemu, err := qemuTool.Path()
	if err != nil {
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
	k, err := kernel.Find(ctx, cacheDir, cfg.progress)
	if err != nil {
		return nil, err
	}
	modules, err := k.Load(ctx, bootModules...)
	if err != nil {
		return nil, err
	}

	entries := []cpioEntry{
		{"host", unix.S_IFDIR | 0o755, nil},
		{"agent", unix.S_IFDIR | 0o755, nil},
		{"agent/xsvm", unix.S_IFREG | 0o755, agent},
		{"busybox", unix.S_IFREG | 0o755, busybox},
	}
	var names []string
	for _, m := range modules {
		names = append(names, m.Name)
		entries = append(entries, cpioEntry{m.Name + ".ko", unix.S_IFREG | 0o644, m.Data})
	}
	entries = append(entries, cpioEntry{"init", unix.S_IFREG | 0o755, fmt.Appendf(nil, initScript, strings.Join(names, " "))})

	initramfs, err := memoryFile("xsvm-initramfs")
	if err != nil {
		return nil, err
	}
	if err := writeCPIO(bufio.NewWriter(initramfs), entries); err != nil {
		initramfs.Close()
		return nil, fmt.Errorf("writing the initramfs: %w", err)
	}
	return &image{qemu: qemu, kernel: k, initramfs: initramfs}, nil
}

func (img *image) close() { img.initramfs.Close() }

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
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			return nil, fmt.Errorf("%s needs shared libraries, which a booting guest lacks (install the %s package)", path, busyboxTool.Package)
		}
	}
	return data, nil
}

type cpioEntry struct {
	name string
	mode uint32
	data []byte
}

// writeCPIO writes and flushes an archive in the kernel's "newc" format.
func writeCPIO(w *bufio.Writer, entries []cpioEntry) error {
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
	return w.Flush()
}
