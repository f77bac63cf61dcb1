// Command stream is one end of a checked two-way stream over a xensock connection.
//
//	stream listen :PORT [flood]
//	stream dial HOST:PORT [flood]
//
// The dialer tries for a minute, so either may start first. Each end sends records
// that hold their number, bytes that follow from it and a checksum, at a pace that
// leaves an emulated guest time for other work, or with flood as fast as it can. When
// either's standard input ends, both finish and exit with 0. It prints, a line at a time:
//
//	path shm BACKEND        at first and after each change, once records have
//	path tcp                gone both ways on that path
//	why REASON              whenever the status gives another
//	passed: N records ...   at the end, with the connection's status
//	failed: WHY             for a broken connection, or a byte that is lost,
//	                        repeated or out of order; it then exits with 1
package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/xensock/xensock"
)

const (
	maxPayload = 16 << 10
	pace       = 40 * time.Millisecond
	lastMark   = 1 << 63 // in the number of a sender's last record
)

func main() {
	flood := len(os.Args) == 4 && os.Args[3] == "flood"
	if len(os.Args) != 3 && !flood || os.Args[1] != "listen" && os.Args[1] != "dial" {
		check(errors.New("usage: stream listen :PORT [flood], or stream dial HOST:PORT [flood]"))
	}
	conn, err := connect(os.Args[1] == "dial", os.Args[2])
	check(err)
	c := conn.(*xensock.Conn)
	var stopping atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stopping.Store(true)
	}()
	ended := make(chan error)
	var records uint64
	go func() { ended <- send(c, flood, &stopping) }()
	go func() {
		var err error
		records, err = receive(c)
		stopping.Store(true)
		ended <- err
	}()
	check(awaitBoth(ended))
	check(c.Close())
	fmt.Printf("passed: %d records; %v\n", records, c.Status())
}

// awaitBoth returns the errors of both directions, because TCP reports a reset to only one,
// which may be the slower. After a failure, the other direction has a few seconds to end.
func awaitBoth(ended <-chan error) error {
	first := <-ended
	if first == nil {
		return <-ended
	}
	select {
	case second := <-ended:
		return errors.Join(first, second)
	case <-time.After(5 * time.Second):
		return first
	}
}

func check(err error) {
	if err != nil {
		fmt.Println("failed:", err)
		os.Exit(1)
	}
}

func connect(dial bool, address string) (net.Conn, error) {
	// Emulated guests are slow, and a move stops one for a while.
	config := xensock.Config{HandshakeTimeout: time.Minute, PeerTimeout: 10 * time.Minute}
	if !dial {
		l, err := (&xensock.ListenConfig{Config: config}).Listen(context.Background(), "tcp", address)
		if err != nil {
			return nil, err
		}
		defer l.Close()
		return l.Accept()
	}
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		conn, err := (&xensock.Dialer{Config: config}).DialContext(context.Background(), "tcp", address)
		if err == nil || time.Since(start) > time.Minute {
			return conn, err
		}
	}
}

// A record is its number, payloadSize bytes, and the checksum of both.
func payloadSize(number uint64) int { return int(number * 997 % maxPayload) }

func send(c *xensock.Conn, flood bool, stopping *atomic.Bool) error {
	noise := make([]byte, 2*maxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var record []byte
	for number := uint64(0); ; number++ {
		last, label := stopping.Load(), number
		if last {
			label |= lastMark
		}
		record = binary.BigEndian.AppendUint64(record[:0], label)
		record = append(record, noise[number%maxPayload:][:payloadSize(number)]...)
		record = binary.BigEndian.AppendUint32(record, crc32.ChecksumIEEE(record))
		if _, err := c.Write(record); err != nil {
			return err
		}
		if last {
			return c.CloseWrite()
		}
		if !flood {
			time.Sleep(pace)
		}
	}
}

func receive(c *xensock.Conn) (records uint64, err error) {
	in, buffer := bufio.NewReader(c), make([]byte, 8+maxPayload+crc32.Size)
	var path pathWatch
	for last := false; !last; records++ {
		body := 8 + payloadSize(records)
		if _, err := io.ReadFull(in, buffer[:body+crc32.Size]); err != nil {
			return records, fmt.Errorf("record %d: %w", records, err)
		}
		label := binary.BigEndian.Uint64(buffer)
		if label&^lastMark != records || binary.BigEndian.Uint32(buffer[body:]) != crc32.ChecksumIEEE(buffer[:body]) {
			return records, fmt.Errorf("wrong bytes in record %d, which calls itself %d", records, label&^lastMark)
		}
		last = label&lastMark != 0
		path.look(c.Status())
	}
	if _, err := in.ReadByte(); err == nil {
		return records, errors.New("wrong bytes after the last record")
	} else if !errors.Is(err, io.EOF) {
		return records, err
	}
	return records, nil
}

// A pathWatch prints a path once its counters show that it carries records.
type pathWatch struct {
	current, printed string
	why              string
	before           xensock.Traffic // on the current path, when it became that
}

func (w *pathWatch) look(s xensock.Status) {
	if s.Why != w.why {
		w.why = s.Why
		fmt.Println("why", s.Why)
	}
	path, traffic := "tcp", s.TCPBytes
	if s.Shared {
		path, traffic = fmt.Sprint("shm ", s.Backend), s.SharedBytes
	}
	if path != w.current {
		w.current, w.before = path, traffic
	}
	if path != w.printed && min(traffic.Sent-w.before.Sent, traffic.Received-w.before.Received) > 2*maxPayload {
		w.printed = path
		fmt.Println("path", path)
	}
}
