package node

const (
	HandshakeTimeout, HandshakeTurn = handshakeTimeout, handshakeTurn
	FirstPatience                   = firstPatience
	MaxHandshakes, MaxHangUps       = maxHandshakes, maxHangUps
)

// PauseMail keeps a node from beating and from collecting letters, as if its process were stopped.
func PauseMail(n *Node) (resume func()) {
	n.post.mu.Lock()
	return n.post.mu.Unlock
}
