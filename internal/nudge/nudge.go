// Package nudge tells a goroutine to look again.
package nudge

// Send never waits. c has room for one, since one nudge does for many.
func Send(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
