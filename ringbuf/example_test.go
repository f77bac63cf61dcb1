package ringbuf_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/xensock/xensock/ringbuf"
)

// Both ends are in one goroutine here. Between two processes, each slice would be
// shared pages, from package grant.
func Example() {
	memory := ringbuf.Memory{Data: make([]byte, 256), Writer: make([]byte, ringbuf.StateSize), Reader: make([]byte, ringbuf.StateSize)}
	var r ringbuf.Reader
	var w ringbuf.Writer
	if err := errors.Join(r.Init(memory), w.Init(memory)); err != nil {
		log.Fatal(err)
	}

	for tag := ringbuf.Tag(1); ; tag++ {
		room, err := w.Reserve(100)
		if err != nil {
			fmt.Println("writer:", err)
			break
		}
		w.Commit(tag, 0, copy(room, fmt.Sprint("message ", tag)))
	}

	for {
		record, err := r.Peek()
		if err != nil {
			fmt.Println("reader:", err)
			break
		}
		fmt.Printf("tag %d: %s\n", record.Tag, record.Payload)
		r.Advance()
	}
	// Output:
	// writer: ring is full
	// tag 1: message 1
	// tag 2: message 2
	// tag 3: message 3
	// reader: ring is empty
}
