package xen

import (
	"encoding/binary"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// operation is the type of a xenstore message.
type operation uint32

const (
	opDirectory  operation = 1
	opRead       operation = 2
	opWatch      operation = 4
	opUnwatch    operation = 5
	opWrite      operation = 11
	opRemove     operation = 13
	opSetPerms   operation = 14
	opWatchEvent operation = 15
	opError      operation = 16
)

const (
	headerSize = 16 // operation, request ID, transaction ID, length
	maxPayload = 4096
)

type message struct {
	op      operation
	id      uint32
	payload string
}

func (m message) encode() []byte {
	words := []uint32{uint32(m.op), m.id, 0, uint32(len(m.payload))}
	header, _ := binary.Append(nil, binary.NativeEndian, words) // fails only for types of no fixed size
	return append(header, m.payload...)
}

func readMessage(r io.Reader) (message, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return message{}, err
	}
	word := func(i int) uint32 { return binary.NativeEndian.Uint32(header[4*i:]) }
	if word(3) > maxPayload {
		return message{}, fmt.Errorf("a message claims %d bytes, and the most is %d", word(3), maxPayload)
	}
	payload := make([]byte, word(3))
	if _, err := io.ReadFull(r, payload); err != nil {
		return message{}, err
	}
	return message{operation(word(0)), word(1), string(payload)}, nil
}

// terminated ends each field with a zero byte.
func terminated(fields ...string) string { return strings.Join(fields, "\x00") + "\x00" }

// fields is the inverse of terminated.
func fields(payload string) []string {
	if payload == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(payload, "\x00"), "\x00")
}

// parseError turns the payload of an error, such as "ENOENT", into an errno.
func parseError(payload string) error {
	name := strings.TrimSuffix(payload, "\x00")
	for errno := unix.Errno(1); errno <= unix.EHWPOISON && name != ""; errno++ {
		if unix.ErrnoName(errno) == name {
			return errno
		}
	}
	return fmt.Errorf("error %q", name)
}
