package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// serve listens at each NETWORK/ADDRESS. It greets a caller with both addresses,
// and does what its first line says.
func serve(places []string) {
	endings := make(chan string, 1)
	for _, place := range places {
		network, address, _ := strings.Cut(place, "/")
		if network == "udp" {
			go echoDatagrams(must(net.ListenPacket(network, address)))
			continue
		}
		l := must(net.Listen(network, address))
		go func() {
			for {
				go obey(must(l.Accept()).(*net.TCPConn), endings)
			}
		}()
	}
	fmt.Println("listening")
	select {}
}

func echoDatagrams(c net.PacketConn) {
	for {
		if _, from, err := c.ReadFrom(make([]byte, 64)); err == nil {
			_, _ = c.WriteTo(fmt.Appendln(nil, from, c.LocalAddr()), from)
		}
	}
}

func obey(c *net.TCPConn, endings chan string) {
	defer c.Close()
	if isLocal(c.RemoteAddr().(*net.TCPAddr).IP, c.LocalAddr().(*net.TCPAddr).IP) {
		fmt.Println("a local caller:", c.RemoteAddr())
	} else if peerName(c) == "" {
		fmt.Println("a caller that has gone:", c.RemoteAddr().(*net.TCPAddr).IP)
	}
	fmt.Fprintln(c, c.RemoteAddr(), c.LocalAddr(), peerName(c))
	order, _ := bufio.NewReaderSize(oneByte{c}, 16).ReadString('\n')
	switch strings.TrimSpace(order) {
	case "echo":
		if _, err := io.Copy(c, c); err != nil { // with splice
			fmt.Println("the echo for", c.RemoteAddr(), "ends with", word(err))
		}
		fmt.Fprint(c, "bye")
	case "reset":
		fmt.Fprint(c, "last words")
		_ = c.SetLinger(0)
	case "half-close":
		_ = c.CloseWrite()
		endings <- drain(c)
	case "read":
		endings <- drain(c)
	case "read, then wait":
		text := drain(c)
		fmt.Fprint(c, "!")
		endings <- text + ", then " + awaitError(c)
	case "flood":
		_, err := io.Copy(c, pattern(1<<40))
		endings <- word(err)
	case "send and close":
		_, _ = io.Copy(c, pattern(bulk))
	case "ending":
		fmt.Fprint(c, <-endings)
	}
}

func isLocal(caller, own net.IP) bool { return caller.IsLoopback() || caller.Equal(own) }

// oneByte keeps a line's reader from taking what follows the line.
type oneByte struct{ io.Reader }

func (r oneByte) Read(p []byte) (int, error) { return r.Reader.Read(p[:1]) }

// drain reads to the end, and says what came and how it ended.
func drain(c net.Conn) string {
	text, err := io.ReadAll(c)
	return fmt.Sprintf("%q and %s", text, word(err))
}

// awaitError waits, with no write, until the socket is no longer connected.
func awaitError(c *net.TCPConn) string {
	_ = must(c.SyscallConn()).Read(func(fd uintptr) bool {
		_, err := unix.Getpeername(int(fd))
		return err != nil
	})
	_, err := c.Write([]byte("?"))
	return word(err)
}

func word(err error) string {
	switch {
	case err == nil:
		return "the end"
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return "a reset"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	}
	return err.Error()
}

// peerName asks the kernel anew.
func peerName(c net.Conn) (name string) {
	_ = must(c.(syscall.Conn).SyscallConn()).Control(func(fd uintptr) {
		switch a, _ := unix.Getpeername(int(fd)); a := a.(type) {
		case *unix.SockaddrInet4:
			name = (&net.TCPAddr{IP: a.Addr[:], Port: a.Port}).String()
		case *unix.SockaddrInet6:
			name = (&net.TCPAddr{IP: a.Addr[:], Port: a.Port}).String()
		}
	})
	return name
}
