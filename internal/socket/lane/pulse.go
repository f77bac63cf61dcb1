package lane

// pulseWord counts an end's beats. The word for arming cannot serve, because it is 0 for as
// long as that end polls.
const pulseWord = armedWord + 1

// Beat shows the peer that this process is alive.
func (b *Board) Beat() {
	if b.Pair.MayWrite() {
		b.Pair.OwnWords()[pulseWord].Store(b.beats.Add(1))
	}
}

// PeerPulse returns a word that changes whenever the peer calls Beat.
func (b *Board) PeerPulse() uint64 { return b.Pair.PeerWords()[pulseWord].Load() }
