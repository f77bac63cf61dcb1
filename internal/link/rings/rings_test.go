package rings

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/xensock/xensock/grant"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestAnOfferThatIsNeverHandedOver(t *testing.T) {
	backend := Must(grant.OpenLocal())
	defer backend.Close()
	ticket := make(grant.Ticket, 32)
	rand.Read(ticket)
	silent := Must(net.Listen("unix", fmt.Sprintf("@xensock-%x", ticket[:16])))
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	r := Pair{Backend: backend, Via: backend.Identity()}
	if _, err := r.mapOffer(ctx, Offer{Size: MinSize, Ticket: ticket}); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestGrowthStaysWithinItsLimits(t *testing.T) {
	const k = 1 << 10
	spent := new(Budget)
	spent.large.Store(MaxLarge)
	ample := grant.Space{Total: 1 << 30, Free: 1 << 30}
	for name, c := range map[string]struct {
		growth Growth
		space  grant.Space
		want   int
	}{
		"the factor":               {Growth{Factor: 8}, ample, 128 * k},
		"the configured size":      {Growth{Factor: 1000}, ample, 1024 * k},
		"half of the space":        {Growth{Factor: 64}, grant.Space{Total: 1024 * k, Free: 600 * k}, 64 * k},
		"no space":                 {Growth{Factor: 64}, grant.Space{Total: 1024 * k, Free: 100 * k}, 16 * k},
		"a quarter for large ones": {Growth{64, new(Budget)}, grant.Space{Total: 2048 * k, Free: 2048 * k}, 512 * k},
		"a budget that is spent":   {Growth{64, spent}, ample, LargeSize},
	} {
		if got := c.growth.Next(16*k, 1024*k, c.space); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}
