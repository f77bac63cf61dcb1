package compat

import (
	"errors"
	"io"
	"testing"

	"github.com/xensock/xensock"
	. "github.com/xensock/xensock/internal/testkit"
)

// On the tcp networks only a socket with a key has a handshake, and that has version 2.
var withKey = xensock.Config{Key: []byte("a key"), TCPOnly: true}

func TestVersion2BytesOfASocketsHandshake(t *testing.T) {
	const opening = `{"oldest":2,"newest":2,"nonce":"HHHHHHHHHHHHHHHHHHHHHHHHHH",`
	loadDice(t)
	for _, r := range []release{second, later} {
		eitherWay(t, func(t *testing.T, dials bool) {
			p, result := r.connectTCP(t, withKey, dials)
			p.meetSocket(withKey, dials)
			role := map[bool]string{true: "dialer", false: "listener"}[dials]
			p.expectHeard("xensock\n…"+opening+`"socket":"`+role+`","domain":4294967295,"keyed":true}`, "xensock\n\x00\x38"+`{"proof":"…"}`)

			// Nothing but the program's bytes follows.
			conn := Must(result())
			Check(t, Second(conn.Write([]byte("hello"))), conn.Close())
			if got, err := io.ReadAll(p.conn); string(got) != "hello" || err != nil {
				t.Errorf("%q, %v", got, err)
			}
		})
	}
}

func TestASocketWithAKeyRefusesVersion1(t *testing.T) {
	const advice = "link versions 1 to 1, and we 2 to 2: upgrade the older xensock"
	p, result := first.connectTCP(t, withKey, true)
	p.hear()
	p.socketHello("listener", "a key")
	err := Second(result())
	expectWords(t, err, advice)
	if !errors.Is(err, xensock.ErrRefused) {
		t.Error(err)
	}

	p, _ = first.connectTCP(t, withKey, false)
	p.socketHello("dialer", "a key")
	expectWords(t, p.hear().Refusal, advice)
}
