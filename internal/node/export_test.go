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

// InspectMail makes the post office's next tick now, and no more after it. It returns what the
// tick would then do to the links.
func InspectMail(n *Node) (act func()) {
	closed, others := n.post.inspect()
	n.post.timer.Stop()
	return func() { endOrConnect(closed, others) }
}
