package handshake

import (
	"io"

	"github.com/xensock/xensock/modex"
)

// ProbeRank checks that the peer itself answers on conn. It withholds the dialer's proof,
// so the peer makes no link of the connection.
func ProbeRank(conn io.ReadWriter, peer modex.Record) error {
	e := exchange{conn: conn}
	if err := e.send(rankVersions.newOpening()); err != nil {
		return err
	}
	if err := e.recv(new(opening)); err != nil {
		return err
	}
	return e.checkRankProof(peer.Secret, roleAcceptor)
}
