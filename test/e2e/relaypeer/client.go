package main

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/admin/sockdiag"
	"github.com/xensock/xensock/test/internal/sever"
)

// bulk is more than all buffers on the way can hold.
const bulk = 24 << 20

func pattern(size int64) io.Reader {
	block := make([]byte, 65521)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	return io.LimitReader(&cycle{block: block}, size)
}

type cycle struct {
	block []byte
	at    int
}

func (c *cycle) Read(p []byte) (int, error) {
	n := copy(p, c.block[c.at:])
	c.at = (c.at + n) % len(c.block)
	return n, nil
}

// connect takes [MANNER/]ADDRESS:PORT, and makes its system calls as a C program would.
func connect(place string) (net.Conn, netip.AddrPort, error) {
	manner, address, found := strings.Cut(place, "/")
	if !found {
		manner, address = "", place
	}
	to := netip.MustParseAddrPort(address)
	family, kind := unix.AF_INET6, unix.SOCK_STREAM
	if to.Addr().Is4() && manner != "mapped" {
		family = unix.AF_INET
	}
	if manner == "udp" {
		kind = unix.SOCK_DGRAM
	}
	sockaddr := func(a netip.Addr, port uint16) unix.Sockaddr {
		if family == unix.AF_INET {
			return &unix.SockaddrInet4{Addr: a.As4(), Port: int(port)}
		}
		return &unix.SockaddrInet6{Addr: a.As16(), Port: int(port)}
	}
	fd := must(unix.Socket(family, kind, 0))
	file := os.NewFile(uintptr(fd), place)
	defer file.Close()
	var err error
	switch first, isPort := netip.ParseAddrPort(manner); {
	case manner == "device":
		err = unix.BindToDevice(fd, "eth0")
	case isPort == nil && first.Port() == 0: // bind to it
		err = unix.Bind(fd, sockaddr(first.Addr(), 0))
	case isPort == nil: // be connected to it before
		err = unix.Connect(fd, sockaddr(first.Addr(), first.Port()))
		must(0, sever.Socket(fd).Reset()) // which makes it fit to connect again
	}
	if err == nil {
		for err = unix.EINTR; err == unix.EINTR; {
			err = unix.Connect(fd, sockaddr(to.Addr(), to.Port()))
		}
	}
	if err != nil {
		return nil, to, err
	}
	c := must(net.FileConn(file))
	return c, to, c.SetDeadline(time.Now().Add(3 * time.Minute))
}

// call returns a connection whose greeting shows the right addresses at both ends.
func call(place, order string) (net.Conn, error) {
	c, to, err := connect(place)
	if err != nil {
		return nil, err
	}
	want := fmt.Sprintln(c.LocalAddr(), to, c.LocalAddr())
	var lines io.Reader = oneByte{c}
	if _, udp := c.(*net.UDPConn); udp {
		want, lines = fmt.Sprintln(c.LocalAddr(), to), c
		fmt.Fprint(c, "?")
	}
	greeting, err := bufio.NewReader(lines).ReadString('\n')
	if err == nil && (greeting != want || peerName(c) != to.String()) {
		err = fmt.Errorf("the server sees %q, not %q, and the client %s", greeting, want, peerName(c))
	}
	if err != nil {
		c.Close()
		return nil, err
	} else if order != "" {
		fmt.Fprintln(c, order)
	}
	return c, nil
}

// pathOf goes by the kernel's own list, which the relay does not change.
func pathOf(c net.Conn) string {
	if slices.ContainsFunc(must(sockdiag.Connections()), func(s sockdiag.Socket) bool {
		return s.Local.String() == c.LocalAddr().String() && s.Peer.Addr().IsLoopback()
	}) {
		return "relayed"
	}
	return "direct"
}

func try(place string) string {
	c, err := call(place, "")
	if err != nil {
		return word(err)
	}
	defer c.Close()
	return pathOf(c)
}

// paths says what becomes of a connection to each place.
func paths(places []string) {
	for _, place := range places {
		fmt.Println(try(place))
	}
}

// await tries each place after the first argument until that is what becomes of it.
func await(args []string) {
	deadline := time.Now().Add(90 * time.Second)
	for _, place := range args[1:] {
		for got := try(place); got != args[0]; got = try(place) {
			time.Sleep(200 * time.Millisecond)
			if time.Now().After(deadline) {
				panic(place + ": " + got)
			}
		}
	}
}

// hold keeps a connection, and says its path. Then it has each line of its input
// echoed, with a megabyte behind it, and says how that went.
func hold(args []string) {
	c := must(call(args[0], "echo"))
	_ = c.SetDeadline(time.Time{})
	fmt.Println(pathOf(c), c.LocalAddr())
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if input.Text() == "read" {
			fmt.Println(drain(c))
			continue
		}
		go func() { _, _ = io.Copy(c, pattern(1<<20)) }()
		fmt.Println(compare(io.LimitReader(c, 1<<20), pattern(1<<20)))
	}
}

func compare(got, want io.Reader) string {
	a, b := crc32.NewIEEE(), crc32.NewIEEE()
	n, err := io.Copy(a, got)
	if m := must(io.Copy(b, want)); err != nil || n != m || a.Sum32() != b.Sum32() {
		return fmt.Sprintf("%d of %d bytes, or wrong ones, and %s", n, m, word(err))
	}
	return "intact"
}

// behave ends connections in every way, and says what each end saw.
func behave(args []string) {
	order := func(order string) *net.TCPConn {
		c := must(call(args[1], order))
		if path := pathOf(c); path != args[0] && order != "reset" {
			panic(order + ": " + path)
		}
		return c.(*net.TCPConn)
	}
	ending := func() string { return string(must(io.ReadAll(must(call(args[1], "ending"))))) }
	reset := func(c *net.TCPConn) { _, _ = c.SetLinger(0), c.Close() }

	c := order("echo")
	go func() { _, _ = io.Copy(c, pattern(bulk)); _ = c.CloseWrite() }()
	time.Sleep(time.Second)
	fmt.Println("echo to a late reader, past its half-close:", compare(c, io.MultiReader(pattern(bulk), strings.NewReader("bye"))))

	c = order("send and close")
	_ = c.CloseWrite()
	time.Sleep(time.Second)
	fmt.Println("from a server that closes at once:", compare(c, pattern(bulk)))

	c = order("half-close")
	text := drain(c)
	fmt.Fprint(c, "more")
	c.Close()
	fmt.Printf("the server half-closes: %s; there %s\n", text, ending())

	fmt.Println("the server resets:", drain(order("reset")))

	c = order("read")
	fmt.Fprint(c, "last words")
	reset(c)
	fmt.Println("the client resets:", ending())

	c = order("read, then wait")
	_ = c.CloseWrite()
	must(c.Read(make([]byte, 1)))
	reset(c)
	fmt.Println("the client resets after its half-close:", ending())

	c = order("flood")
	must(c.Read(make([]byte, 1)))
	c.Close()
	fmt.Println("the client closes on a server that writes:", ending())
}
