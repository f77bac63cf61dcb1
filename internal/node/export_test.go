package node

const (
	HandshakeTimeout, HandshakeTurn = handshakeTimeout, handshakeTurn
	FirstPatience                   = firstPatience
	MaxHandshakes, MaxHangUps       = maxHandshakes, maxHangUps
)
