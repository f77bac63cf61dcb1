package vmnet

import (
	"context"
	"fmt"
	"sync"

	"github.com/xensock/xensock/grant"
)

// dialsAtOnce is how many of this process's dials try one listener. The rest
// queue here, where waiting costs nothing.
const dialsAtOnce = 4

type target struct {
	backend grant.Backend
	domain  grant.DomainID
	port    uint16
}

type line struct {
	dialling chan struct{}
	length   int // under the lock of lines
}

var lines = struct {
	sync.Mutex
	to map[target]*line
}{to: make(map[target]*line)}

func awaitTurn(ctx context.Context, t target) (done func(), err error) {
	lines.Lock()
	l := lines.to[t]
	if l == nil {
		l = &line{dialling: make(chan struct{}, dialsAtOnce)}
		lines.to[t] = l
	}
	l.length++
	lines.Unlock()
	leave := func() {
		lines.Lock()
		defer lines.Unlock()
		l.length--
		if l.length == 0 {
			delete(lines.to, t)
		}
	}
	select {
	case l.dialling <- struct{}{}:
		return func() { <-l.dialling; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, unanswered(ctx, t.domain, t.port)
	}
}

// unanswered is the error of a dial whose context has ended.
func unanswered(ctx context.Context, domain grant.DomainID, port uint16) error {
	return fmt.Errorf("port %d of domain %d did not take the call, because its listener is busy or its guest is not running: %w", port, domain, ctx.Err())
}
