package compat

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

const noDomain = 1<<32 - 1

type backend interface {
	identity() identity
	offer(length int) (_ pages, ticket []byte)
	mapOffer(ticket []byte, length int) pages
}

func bootID() [16]byte {
	text := strings.TrimSpace(string(Must(os.ReadFile("/proc/sys/kernel/random/boot_id"))))
	return [16]byte(Must(hex.DecodeString(strings.ReplaceAll(text, "-", ""))))
}

type local struct{ t *testing.T }

func (l local) identity() identity {
	var ns unix.Stat_t
	Check(l.t, unix.Stat("/proc/self/ns/net", &ns))
	boot := bootID()
	sum := sha256.Sum256(le.AppendUint64(boot[:], ns.Ino))
	return identity{1, [16]byte(sum[:]), noDomain}
}

func socketOf(ticket []byte) *net.UnixAddr {
	return &net.UnixAddr{Name: "@xensock-" + hex.EncodeToString(ticket[:16])}
}

func requestFor(ticket []byte, length int) []byte {
	return le.AppendUint64(slices.Clone(ticket[16:]), uint64(length))
}

func (l local) mapFile(fd, length, protection int) pages {
	mem := Must(unix.Mmap(fd, 0, length, protection, unix.MAP_SHARED))
	return pages{mem, func() { Check(l.t, unix.Munmap(mem)) }}
}

func (l local) offer(length int) (pages, []byte) {
	fd := Must(unix.MemfdCreate("peer", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))
	Check(l.t, unix.Ftruncate(fd, int64(length)), Second(unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)))
	own, ticket := l.mapFile(fd, length, unix.PROT_READ|unix.PROT_WRITE), make([]byte, 32)
	rand.Read(ticket)
	listener := Must(net.ListenUnix("unix", socketOf(ticket)))
	l.t.Cleanup(func() { listener.Close() })
	// If this goes wrong, the other end's verdict says so.
	go func() {
		defer unix.Close(fd)
		if conn, err := listener.AcceptUnix(); err == nil {
			defer conn.Close()
			if request, _ := io.ReadAll(io.LimitReader(conn, 24)); slices.Equal(request, requestFor(ticket, length)) {
				_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(fd), nil)
			}
		}
	}()
	return own, ticket
}

func (l local) mapOffer(ticket []byte, length int) pages {
	conn := Must(net.DialUnix("unix", nil, socketOf(ticket)))
	defer conn.Close()
	Check(l.t, Second(conn.Write(requestFor(ticket, length))))
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	Check(l.t, err)
	fd := Must(unix.ParseUnixRights(&Must(unix.ParseSocketControlMessage(control[:n]))[0]))[0]
	defer unix.Close(fd)
	return l.mapFile(fd, length, unix.PROT_READ)
}
