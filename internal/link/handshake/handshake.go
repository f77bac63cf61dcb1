// Package handshake is what two ends say on a new connection, before any frame: which
// version they speak, who they are, and the proof that they know a secret. Each message
// but a rank's proof is the magic, a big-endian 16-bit length, and JSON.
package handshake

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/xensock/xensock/internal/base/trace"
	"github.com/xensock/xensock/internal/link/frame"
)

const magic = "xensock\n"

// ErrStranger means that the other end of a connection does not speak this protocol.
var ErrStranger = errors.New("something other than xensock answers there")

// An opening begins every hello.
type opening struct {
	Oldest frame.Version `json:"oldest"`
	Newest frame.Version `json:"newest"`
	Nonce  string        `json:"nonce"`
}

// versions are those of a protocol that this release speaks.
type versions struct{ oldest, newest frame.Version }

var (
	rankVersions   = versions{frame.ResumeVersion, frame.ResumeVersion}
	streamVersions = versions{frame.StreamVersion, frame.StreamVersion}
	// socketVersions are for a TCP connection with a key. In version 1 it carried frames.
	socketVersions = versions{2, 2}
)

func (v versions) newOpening() opening { return opening{v.oldest, v.newest, rand.Text()} }

func (v versions) agree(peer opening) (frame.Version, error) {
	version := min(peer.Newest, v.newest)
	if version < max(peer.Oldest, v.oldest) {
		return 0, fmt.Errorf("it speaks link versions %d to %d, and we %d to %d: upgrade the older xensock", peer.Oldest, peer.Newest, v.oldest, v.newest)
	}
	return version, nil
}

// write sends any message that comes before the frames.
func write(conn io.Writer, message []byte) error {
	defer trace.Sending("greeting")()
	_, err := conn.Write(message)
	return err
}

// An exchange is a handshake in progress.
type exchange struct {
	conn       io.ReadWriter
	transcript []byte // every JSON message so far, in both directions
}

func (e *exchange) send(v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	message := binary.BigEndian.AppendUint16([]byte(magic), uint16(len(body)))
	message = append(message, body...)
	e.transcript = append(e.transcript, message...)
	return write(e.conn, message)
}

// recv gives up at the first wrong byte, because a stranger may have no more to say.
func (e *exchange) recv(v any) error {
	head := make([]byte, len(magic)+2)
	for have := 0; have < len(head); {
		n, err := e.conn.Read(head[have:])
		have += n
		if !strings.HasPrefix(magic, string(head[:min(have, len(magic))])) {
			return ErrStranger
		} else if err != nil {
			return err
		}
	}
	body := make([]byte, binary.BigEndian.Uint16(head[len(magic):]))
	if _, err := io.ReadFull(e.conn, body); err != nil {
		return err
	}
	e.transcript = append(e.transcript, head...)
	e.transcript = append(e.transcript, body...)
	if err := json.Unmarshal(body, v); err != nil {
		return fmt.Errorf("%w: %w", ErrStranger, err)
	}
	return nil
}

// proof shows that the end with the given role knows the secret.
func (e *exchange) proof(secret [sha256.Size]byte, role string) []byte {
	mac := hmac.New(sha256.New, secret[:])
	mac.Write([]byte(role))
	mac.Write(e.transcript)
	return mac.Sum(nil)
}
