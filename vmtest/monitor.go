package vmtest

import (
	"encoding/json"
	"fmt"
	"io"
	"sync"
	"time"
)

const monitorTimeout = 30 * time.Second

// A monitor gives commands to QEMU, in its QMP protocol.
type monitor struct {
	mu      sync.Mutex
	socket  monitorSocket
	replies *json.Decoder
	greeted bool
}

type monitorSocket interface {
	io.ReadWriter
	SetDeadline(time.Time) error
}

func newMonitor(socket monitorSocket) *monitor {
	return &monitor{socket: socket, replies: json.NewDecoder(socket)}
}

func (m *monitor) execute(command string) error {
	if err := m.converse(command); err != nil {
		return fmt.Errorf("QEMU's monitor: %w", err)
	}
	return nil
}

func (m *monitor) converse(command string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.socket.SetDeadline(time.Now().Add(monitorTimeout)); err != nil {
		return err
	}
	if !m.greeted {
		// A tunnel needs QEMU to speak first.
		if err := m.replies.Decode(new(json.RawMessage)); err != nil {
			return err
		}
		if err := m.roundTrip("qmp_capabilities"); err != nil {
			return err
		}
		m.greeted = true
	}
	return m.roundTrip(command)
}

func (m *monitor) roundTrip(command string) error {
	if err := json.NewEncoder(m.socket).Encode(map[string]string{"execute": command}); err != nil {
		return err
	}
	// Events have neither field.
	for {
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if err := m.replies.Decode(&reply); err != nil {
			return err
		}
		if reply.Error != nil {
			return fmt.Errorf("QEMU refused %q: %s", command, reply.Error.Desc)
		}
		if reply.Return != nil {
			return nil
		}
	}
}
