package lane

// PeerArmings returns a word that changes whenever the peer arms or disarms its board.
func (b *Board) PeerArmings() uint64 { return b.peerArmed.Load() }
