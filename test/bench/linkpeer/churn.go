package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/xensock/xensock/internal/link"
)

// churn prints "closed" after the last link, and then stays until its input
// ends: its exit would give back whatever the links had leaked.
func (e end) churn(count int) error {
	err := e.withLinks(count, func(l *link.Link) error {
		defer l.Release()
		if err := l.Send(context.Background(), &link.Outgoing{Body: []byte("hello")}); err != nil {
			return err
		}
		m, err := l.Recv(context.Background())
		if status := l.Status(); err == nil && (string(m.Payload) != "hello" || status.Shared.Sent == 0) {
			return fmt.Errorf("received %q, with status %+v", m.Payload, status)
		}
		return err
	})
	if err == nil {
		fmt.Println("closed")
		_, err = io.Copy(io.Discard, os.Stdin)
	}
	return err
}
