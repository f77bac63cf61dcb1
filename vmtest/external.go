//go:build guests

package vmtest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/guest/agentproto"
)

// A Recipe is what another launcher, such as libvirt, needs to boot a cluster's
// guests. Each also needs one virtio serial port, whose other end is for Adopt.
// It exists only for the project's own tests.
type Recipe struct {
	Accel                      Accel
	Kernel, Initramfs, Cmdline string
	// RootTag is for a read-only 9p share of /, and WorkTag for one of WorkDir.
	// Portable guests must have neither: see Follow and Switch for what they need.
	RootTag, WorkTag, WorkDir string
}

// Plan is Boot without the machines, their regions or their network. It writes
// the initramfs into scratch.
func Plan(ctx context.Context, cfg Config, scratch string) (*Cluster, Recipe, error) {
	c, err := newCluster(ctx, cfg)
	if err != nil {
		return nil, Recipe{}, err
	}
	for i := range c.cfg.Guests {
		c.Guests = append(c.Guests, newGuest(c, i))
	}
	r := Recipe{
		Accel: c.cfg.Accel, Kernel: c.image.kernel.Image, Initramfs: filepath.Join(scratch, "initramfs"),
		Cmdline: strings.Join(slices.Concat(kernelArgs, clockArgs(c.cfg.Accel)), " ") + " console=ttyS0",
		RootTag: rootTag, WorkTag: agentproto.WorkTag, WorkDir: c.cfg.Dir,
	}
	archive, err := os.ReadFile(procPath(c.image.initramfs))
	if err == nil {
		err = os.WriteFile(r.Initramfs, archive, 0o600)
	}
	if err != nil {
		c.Close()
		return nil, Recipe{}, err
	}
	return c, r, nil
}

// Adopt waits until a guest of Plan's can run commands. Kill then only hangs up.
func (g *Guest) Adopt(ctx context.Context, line io.ReadWriteCloser) error {
	m := &adopted{lifetime: newLifetime(), line: line}
	ctx, cancel := context.WithTimeout(ctx, g.cluster.cfg.BootTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, m.kill)()
	session, err := agentproto.Connect(line, g.setup())
	if err != nil {
		m.kill()
		return &BootError{Guest: g.Name, Err: err}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.machine, g.session = m, session
	return nil
}

// An adopted machine is one that another launcher has started.
type adopted struct {
	lifetime
	line io.ReadWriteCloser
}

var errAdopted = errors.New("ask whatever launched the guest")

func (m *adopted) powerOn(context.Context) (io.ReadWriteCloser, error) { return m.line, nil }
func (m *adopted) pause() error                                        { return errAdopted }
func (m *adopted) resume() error                                       { return errAdopted }

func (m *adopted) kill() {
	m.line.Close()
	m.markGone()
}

// Follow returns the line for Adopt to a guest of Config.Portable. Every QEMU that
// runs the guest connects its serial port to l, so one description of the guest
// does for both ends of a migration. Commands, running or new, just wait while the
// guest is in no QEMU: only Kill or Close makes them fail. That also closes l.
func Follow(l net.Listener) io.ReadWriteCloser {
	stream := agentproto.NewResumable()
	go acceptAll(l, func(line net.Conn) { stream.Carry(line) })
	return followed{stream, l}
}

// followed closes the listener along with the stream.
type followed struct {
	*agentproto.Resumable
	listener net.Listener
}

func (f followed) Close() error {
	f.listener.Close()
	return f.Resumable.Close()
}

// Switch is the network of guests that move. Every QEMU connects to l with
// "-netdev stream,server=off", and frames go to the one from which their
// addressee last spoke. It returns when l is closed.
func Switch(l net.Listener) {
	var s ethernetSwitch
	acceptAll(l, func(cable net.Conn) { s.plug(streamCable{cable}) })
}

func acceptAll(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go serve(conn)
	}
}

// On a streamCable, each frame follows its length.
type streamCable struct{ net.Conn }

func (c streamCable) Read(frame []byte) (int, error) {
	var size uint32
	if err := binary.Read(c.Conn, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if int64(size) > int64(len(frame)) {
		return 0, fmt.Errorf("a frame of %d bytes is too long", size)
	}
	return io.ReadFull(c.Conn, frame[:size])
}

func (c streamCable) Write(frame []byte) (int, error) {
	if _, err := c.Conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)); err != nil {
		return 0, err
	}
	return len(frame), nil
}
