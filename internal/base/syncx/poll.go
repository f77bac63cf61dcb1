package syncx

import "time"

// PollUntil calls done, with ever longer sleeps between, until it reports true. It is
// for a change that C or another process makes without waking anybody.
func PollUntil(done func() bool) {
	for pause := time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
	}
}
