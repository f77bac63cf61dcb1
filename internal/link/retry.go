package link

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/advice"
)

// A link on TCP looks at its shortages after a pause that doubles between these two. Each
// pause is shortened by up to a half at random, so that links do not look all at once.
const shortestRetry, longestRetry = 100 * time.Millisecond, 4 * time.Second

// A shortage is this end's failure to share pages in one back end, for a cause that may
// pass. It is for the end that has it to begin the next round.
type shortage struct {
	via grant.Identity // the peer's identity in that back end
	// cause is why there was no offer. It is nil if the peer's offer could not be mapped,
	// for which the only test is another round.
	cause error
}

// errUnread ends the error of a link whose program is far behind with its reading.
var errUnread = errors.New("the link returns to shared memory once the program has received them")

// offerMaySucceed reports whether an offer that failed with err may succeed later.
func offerMaySucceed(err error) bool {
	return errors.Is(err, grant.ErrNoSpace) || errors.Is(err, errUnread) || advice.Exhausted(err)
}

// mapMaySucceed is the same for mapping the peer's offer. Kernels do not always say that
// they are short of something, so it lists the causes that last.
func mapMaySucceed(kind grant.Kind, err error) bool {
	if kind == grant.Region && errors.Is(err, fs.ErrNotExist) {
		return false // The ticket is for a copy of the region.
	}
	return !errors.Is(err, grant.ErrElsewhere) && !errors.Is(err, grant.ErrDamaged) && !errors.Is(err, fs.ErrPermission)
}

// withoutFigures returns what stays the same in an error's text while its cause lasts.
func withoutFigures(err error) string {
	isFigure := func(word string) bool { return strings.ContainsFunc(word, unicode.IsDigit) }
	return strings.Join(slices.DeleteFunc(strings.Fields(err.Error()), isFigure), " ")
}

// A retrier tells a link on TCP when to try for rings again. It belongs to the link's
// goroutine. The zero value waits for nothing.
type retrier struct {
	shortages []shortage
	pause     time.Duration
	due       <-chan time.Time // nil unless there are shortages
	futile    bool             // the last round that it asked for brought no rings
}

// expect replaces the shortages with those of a round that has just ended on TCP.
func (r *retrier) expect(shortages []shortage) {
	r.shortages = shortages
	r.due = nil
	if len(shortages) > 0 {
		r.postpone()
	}
}

func (r *retrier) postpone() {
	r.pause = min(max(2*r.pause, shortestRetry), longestRetry)
	r.due = time.After(r.pause - rand.N(r.pause/2))
}

// retry holds a round if there is news for the peer: a shortage has passed, or has given
// way to another. Until then the peer hears nothing, and holds nothing for this link.
func (s *switcher) retry() error {
	r := &s.retrier
	r.postpone()
	if r.futile && failures.roundFailedLately() {
		return nil
	}
	if !slices.ContainsFunc(r.shortages, s.hasChanged) {
		return nil
	}
	err := s.round(nil)
	if err == nil && s.transport.rings == nil {
		r.futile = true
		failures.noteRound()
	}
	return err
}

// hasChanged tests a shortage with the smallest offer, which the peer never sees.
func (s *switcher) hasChanged(short shortage) bool {
	if short.cause == nil {
		return true
	}
	backends := s.cfg.Backends.Acquire()
	defer backends.Close()
	i := slices.IndexFunc(backends.List, func(b grant.Backend) bool { return identity(b.Identity()).reaches(identity(short.via)) })
	if i < 0 {
		return true
	}
	backend := backends.List[i]
	trial := trialKey{backend, withoutFigures(short.cause)}
	// A backlog is the link's own, and costs nothing to look at.
	if !errors.Is(short.cause, errUnread) && !failures.beginTrial(trial) {
		return false
	}
	err := s.transport.trialOffer(backend, short.via)
	if err != nil && withoutFigures(err) == trial.cause {
		return false
	}
	failures.forgetTrial(trial)
	return true
}

// failures is shared by all links of the process, because they share what is short.
var failures = recentFailures{trials: map[trialKey]time.Time{}}

// failureLasts is how long one link's failure stands for those of the others.
const failureLasts = 500 * time.Millisecond

// recentFailures keeps the cost of retries from growing with the number of links.
type recentFailures struct {
	mu      sync.Mutex
	roundAt time.Time
	trials  map[trialKey]time.Time // when each began that has failed, or is under way
}

// A trialKey is the same for the links that one trial offer can speak for.
type trialKey struct {
	backend grant.Backend
	cause   string
}

func (f *recentFailures) noteRound() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.roundAt = time.Now()
}

func (f *recentFailures) roundFailedLately() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.roundAt) < failureLasts
}

// beginTrial reports false if another link has just made the same trial.
func (f *recentFailures) beginTrial(key trialKey) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.trials, func(_ trialKey, began time.Time) bool { return time.Since(began) >= failureLasts })
	if _, made := f.trials[key]; made {
		return false
	}
	f.trials[key] = time.Now()
	return true
}

// forgetTrial lets all other links see for themselves that a shortage has changed.
func (f *recentFailures) forgetTrial(key trialKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.trials, key)
}
