// Package agentproto is the protocol that a guest's agent speaks, with the host and
// with the other guests. Both ends belong to one user, and trust each other.
//
// The host and an agent share one byte stream. The agent sends a greeting, and
// from then on the stream is multiplexed: the first substream carries a Setup
// and its answer, and each later one carries a command or a tunnel. Between
// guests, a TCP connection carries one command.
package agentproto

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"
)

// greeting changes whenever the protocol does.
const greeting = "xsvm agent 3\n"

// Names that the host gives to QEMU or writes into the initramfs, and that the
// agent then looks for.
const (
	// WorkTag is the 9p tag of the shared working directory.
	WorkTag = "work"
	// RunDir holds the guest's copy of xsvm, and whatever the agent generates.
	RunDir = "/run/xsvm"
	// ToolDir is first on every command's PATH.
	ToolDir = RunDir + "/bin"
	// RshPath is the program that stands in for ssh.
	RshPath = ToolDir + "/xsvm-rsh"
	// PortableMark exists in a guest that has no 9p, and speaks through a Resumable.
	PortableMark = RunDir + "/portable"
)

// Paths in a simulated host, which its agent prepares for xl or for QEMU.
const (
	// RootExport and WorkExport are what the host serves to its guests.
	RootExport = RunDir + "/export/root"
	WorkExport = RunDir + "/export/work"
	// VIFScript plugs a guest's network interface into the bridge.
	VIFScript = RunDir + "/vif"
	// LogDir holds the consoles of Xen guests.
	LogDir = "/var/log/xen"
)

// Role is the kind of machine that an agent runs in.
type Role uint8

const (
	QEMUGuest Role = iota
	Dom0           // the control domain of a Xen host
	DomU           // a Xen guest
	KVMHost        // an emulated machine that runs QEMU guests under its KVM
)

// IsHost reports whether the machine is there to run guests.
func (r Role) IsHost() bool { return r == Dom0 || r == KVMHost }

// MountOptions suit every 9p mount. The size is the most that virtio allows.
func (r Role) MountOptions() string {
	transport := "virtio"
	if r == DomU {
		transport = "xen"
	}
	return "trans=" + transport + ",version=9p2000.L,msize=512000"
}

// Node is one guest's place on the network.
type Node struct {
	Name       string
	IPv4, IPv6 netip.Prefix
}

// Setup tells a guest that has just booted what to be.
type Setup struct {
	Role    Role
	Self    Node     // with no addresses in a host, or without a network
	Nodes   []Node   // every guest, Self included; none without a network
	Dir     string   // where to mount WorkTag
	Modules string   // the kernel's module tree
	Env     []string // every command's environment
	// Components maps an Open MPI's directory of components to the files to add to it.
	Components map[string][]string
	Xenstored  Xenstored // for Dom0
}

// Xenstored is the name of a program that serves xenstore.
type Xenstored string

// Xen has one in C and one in OCaml.
const (
	CXenstored Xenstored = "xenstored"
	OXenstored Xenstored = "oxenstored"
)

// Networked reports whether the machine has an eth0.
func (s Setup) Networked() bool { return len(s.Nodes) > 0 }

type setupResult struct{ Err string }

// Connect is the host's side of the opening exchange. It returns once the
// guest is ready for commands, each of which takes a new stream of the session.
// Closing conn ends the wait.
func Connect(conn io.ReadWriteCloser, setup Setup) (*yamux.Session, error) {
	got := make([]byte, len(greeting))
	if _, err := io.ReadFull(conn, got); err != nil {
		return nil, fmt.Errorf("waiting for the agent: %w", err)
	}
	if string(got) != greeting {
		return nil, fmt.Errorf("the agent said %q instead of %q: xsvm is from another version of xensock (rebuild it with make)", got, greeting)
	}
	session, err := yamux.Client(conn, muxConfig())
	if err != nil {
		return nil, err
	}
	if err := sendSetup(session, setup); err != nil {
		session.Close()
		return nil, fmt.Errorf("setting up: %w", err)
	}
	return session, nil
}

func sendSetup(session *yamux.Session, setup Setup) error {
	stream, err := session.Open()
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := gob.NewEncoder(stream).Encode(setup); err != nil {
		return err
	}
	var result setupResult
	if err := gob.NewDecoder(stream).Decode(&result); err != nil {
		return err
	}
	if result.Err != "" {
		return errors.New(result.Err)
	}
	return nil
}

// Accept is the agent's side of the opening exchange. An error from apply goes
// to the host, which then ends the session.
func Accept(conn io.ReadWriteCloser, apply func(Setup) error) (*yamux.Session, error) {
	// The agent must write first: until a virtio port has learned that the host
	// is there, a write waits, but a read reports the end of the file.
	if _, err := io.WriteString(conn, greeting); err != nil {
		return nil, err
	}
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return nil, err
	}
	if err := receiveSetup(session, apply); err != nil {
		session.Close()
		return nil, err
	}
	return session, nil
}

func receiveSetup(session *yamux.Session, apply func(Setup) error) error {
	stream, err := session.Accept()
	if err != nil {
		return err
	}
	defer stream.Close()
	var setup Setup
	if err := gob.NewDecoder(stream).Decode(&setup); err != nil {
		return err
	}
	var result setupResult
	if err := apply(setup); err != nil {
		result.Err = err.Error()
	}
	return gob.NewEncoder(stream).Encode(result)
}

// muxConfig turns every timeout off, because a guest may be paused for any
// length of time. Its death closes the connection.
func muxConfig() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.ConnectionWriteTimeout = math.MaxInt64
	c.StreamOpenTimeout = 0
	c.StreamCloseTimeout = 0
	c.LogOutput = io.Discard
	return c
}

// Request describes a command.
type Request struct {
	Args []string
	Env  []string            // added to the agent's environment
	Dir  string              // empty for the agent's working directory
	User *syscall.Credential // nil for root
}

// A command's stream carries these messages:
//
//	client                    server
//	start               ->
//	stdin               ->
//	                    <-    stdinTaken      one chunk is in flight at most,
//	stdinEnd or stop    ->                    so a stop never queues behind input
//	                    <-    stdout, stderr
//	                    <-    exit
//
// A stream that ends early counts as a stop. A stream that begins with tunnel
// instead of start carries plain bytes from then on.
type kind uint8

const (
	kindStart kind = iota + 1
	kindStdin
	kindStdinTaken
	kindStdinEnd
	kindStop
	kindStdout
	kindStderr
	kindExit
	kindTunnel
)

type message struct {
	Kind    kind
	Request Request // kindStart
	Data    []byte  // kindStdin, kindStdout, kindStderr
	Status  int     // kindExit
	Socket  string  // kindTunnel
}

const (
	chunkSize = 32 << 10
	// killDelay is the time between SIGTERM and SIGKILL. mpirun needs about two
	// seconds to take its ranks down.
	killDelay = 3 * time.Second
)

// A codec sends messages for any number of goroutines, and receives for one.
type codec struct {
	dec *gob.Decoder

	mu  sync.Mutex
	enc *gob.Encoder
}

func newCodec(rw io.ReadWriter) *codec {
	return &codec{dec: gob.NewDecoder(rw), enc: gob.NewEncoder(rw)}
}

func (c *codec) send(m message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.enc.Encode(m)
}

func (c *codec) receive() (m message, err error) {
	err = c.dec.Decode(&m)
	return m, err
}

// A messageWriter turns each write into a message of one kind.
type messageWriter struct {
	codec *codec
	kind  kind
}

func (s messageWriter) Write(p []byte) (int, error) {
	if err := s.codec.send(message{Kind: s.kind, Data: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}
