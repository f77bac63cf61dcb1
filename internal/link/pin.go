package link

// KeepOnTCP makes a dormant link take TCP without offering any pages. If the
// peer has begun to use the link already, its choice stands.
func (l *Link) KeepOnTCP() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.started {
		l.want = wantTCP
	}
}
