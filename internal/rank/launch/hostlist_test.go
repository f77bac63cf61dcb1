package launch

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAMalformedEntryIsNotTriedForEveryPrefix(t *testing.T) {
	done := make(chan []string, 1)
	go func() { done <- expand("n" + strings.Repeat("[1-9]", 20) + "[x],last") }()
	select {
	case hosts := <-done:
		if !slices.Equal(hosts, []string{"last"}) {
			t.Error(hosts)
		}
	case <-time.After(10 * time.Second):
		t.Error("it is still expanding")
	}
}
