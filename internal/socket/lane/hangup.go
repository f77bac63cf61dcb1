package lane

const (
	// hungUpWord holds hungUpMark once this end's TCP stream has ended. It shares its cache
	// line with no word that changes often.
	hungUpWord = 15
	// hungUpMark is no value that damage is likely to leave.
	hungUpMark = 0x68756e672075702e
)

// HangUp says that this end's TCP stream has ended, so that it will take an empty ring for
// the end of the peer's bytes. It must look at the ring afterwards.
func (l *Lane) HangUp() {
	// Orders the mark before the reader's last look at the ring.
	l.own[hungUpWord].Store(hungUpMark)
}

// PeerHungUp reports whether the peer has called HangUp. If it has not, it will find every
// record that was committed before this call.
func (l *Lane) PeerHungUp() bool { return l.peer[hungUpWord].Load() == hungUpMark }
