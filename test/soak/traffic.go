package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"time"
)

// A message is two pieces, each a write or a btl message of its own: a header of
// number (8 bytes), size (4) and checksum (4), and a body. The last has no body.
const (
	headerSize = 16
	maxBody    = 4 << 20

	// Both ends pause now and then, so that rings fill up and readers fall asleep.
	meanBurst = 48
	maxPause  = 100 * time.Millisecond
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A pipe carries pieces whose size the receiver knows.
type pipe interface {
	send(piece []byte) error
	recv(piece []byte) error
}

func mayPause(r *rand.Rand) {
	if r.IntN(meanBurst) == 0 {
		time.Sleep(upTo(r, maxPause))
	}
}

func upTo(r *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(r.Int64N(int64(limit)))
}

// sendAll sends parts of noise, which is longer than maxBody, for as long as more says.
func sendAll(p pipe, r *rand.Rand, noise []byte, more func() bool) error {
	for number := uint64(0); ; number++ {
		var body []byte
		if more() {
			// Every order of magnitude occurs, and the small ones most.
			size := int(math.Pow(maxBody, r.Float64()*math.Sqrt(r.Float64())))
			body = noise[r.IntN(len(noise)-size):][:size]
		}
		header := binary.BigEndian.AppendUint64(nil, number)
		header = binary.BigEndian.AppendUint32(header, uint32(len(body)))
		header = binary.BigEndian.AppendUint32(header, crc32.Checksum(body, castagnoli))
		if err := p.send(header); err != nil || body == nil {
			return err
		} else if err := p.send(body); err != nil {
			return err
		}
		mayPause(r)
	}
}

// receiveAll checks messages up to the last, and tells got the size of each.
func receiveAll(p pipe, r *rand.Rand, got func(size int)) error {
	header, buf := make([]byte, headerSize), []byte(nil)
	for due := uint64(0); ; due++ {
		if err := p.recv(header); err != nil {
			return err
		}
		number, size, sum := binary.BigEndian.Uint64(header), int(binary.BigEndian.Uint32(header[8:])), binary.BigEndian.Uint32(header[12:])
		switch {
		case number != due || size > maxBody:
			return fmt.Errorf("%w: message %d, of %d bytes, came where %d was due", errSpoilt, number, size, due)
		case size == 0:
			return nil
		case size > len(buf):
			buf = make([]byte, size)
		}
		if err := p.recv(buf[:size]); err != nil {
			return err
		} else if crc32.Checksum(buf[:size], castagnoli) != sum {
			return fmt.Errorf("%w: message %d, of %d bytes, has the wrong checksum", errSpoilt, number, size)
		}
		got(size)
		mayPause(r)
	}
}
