package vmtest

import (
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"
)

const monitorTimeout = 30 * time.Second

// A monitor gives commands to QEMU, in its QMP protocol.
type monitor struct {
	mu      sync.Mutex
	socket  *os.File
	replies *json.Decoder
	greeted bool
}

func newMonitor(socket *os.File) *monitor {
	return &monitor{socket: socket, replies: json.NewDecoder(socket)}
}

func (m *monitor) execute(command string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.socket.SetDeadline(time.Now().Add(monitorTimeout)); err != nil {
		return err
	}
	if !m.greeted {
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
	// The greeting and events have neither field.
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
