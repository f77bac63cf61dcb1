package node

const (
	HandshakeTimeout, HandshakeTurn = handshakeTimeout, handshakeTurn
	MaxHandshakes, MaxHangUps       = maxHandshakes, maxHangUps
)
