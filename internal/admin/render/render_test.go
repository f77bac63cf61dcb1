package render

import (
	"testing"

	"github.com/xensock/xensock/grant"
)

func TestNamesCannotControlTheTerminal(t *testing.T) {
	if got := GuestName(grant.GuestStatus{Name: "vm\x1b[2J"}); got != `"vm\x1b[2J"` {
		t.Errorf("got %q", got)
	}
}
