package link

import (
	"context"
	"encoding/json"
	"fmt"
)

// maxStepsAhead is how many steps a correct peer can send that we have not read:
// its answer to our last, and the one after.
const maxStepsAhead = 2

func encode(step any) []byte {
	b, err := json.Marshal(step)
	if err != nil {
		panic(err) // only this package's plain structs come here
	}
	return b
}

func (l *Link) sendStep(kind frameKind, step any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sendControl(kind, encode(step))
}

// recvStep decodes the peer's next step, which is f unless that is nil.
func (l *Link) recvStep(kind frameKind, f *frame, step any) error {
	if f == nil {
		f = new(frame)
		if l.channel != nil {
			l.channel.Attend()
		}
		select {
		case *f = <-l.control:
		case <-l.alive.Done():
			// What came before the end still counts.
			if len(l.control) == 0 {
				return context.Cause(l.alive)
			}
			*f = <-l.control
		}
	}
	if f.kind != kind {
		return fmt.Errorf("%w: a frame of kind %d where %d was due", ErrProtocol, f.kind, kind)
	}
	if err := json.Unmarshal(f.Payload, step); err != nil {
		return fmt.Errorf("%w: %w", ErrProtocol, err)
	}
	return nil
}

// exchange takes one step of a round.
func exchange[Step any](l *Link, kind frameKind, mine Step) (theirs Step, err error) {
	l.sendStep(kind, mine)
	err = l.recvStep(kind, nil, &theirs)
	return theirs, err
}
