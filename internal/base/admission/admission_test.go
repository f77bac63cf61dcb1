package admission

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhoMakesWayAndWhen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := New(2, time.Minute), time.Now()
		enter := func(ctx context.Context, at time.Duration) (context.Context, func()) {
			t.Helper()
			admitted, leave := l.Enter(ctx)
			if now := time.Since(start); now != at {
				t.Fatalf("Enter returned at %v, want %v", now, at)
			}
			return admitted, leave
		}
		first, leaveFirst := enter(t.Context(), 0)
		_, leaveSecond := enter(t.Context(), 0)

		time.AfterFunc(time.Second, leaveSecond)
		third, _ := enter(t.Context(), time.Second)
		if first.Err() != nil {
			t.Error("the oldest caller made way although a place came free")
		}

		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if admitted, _ := enter(brief, 2*time.Second); admitted.Err() == nil || first.Err() != nil {
			t.Error("a caller that gave up got a place")
		}

		enter(t.Context(), time.Minute)
		if first.Err() == nil || third.Err() != nil {
			t.Errorf("want only the oldest to make way, got %v and %v", first.Err(), third.Err())
		}
		leaveFirst() // which frees no second place
		enter(t.Context(), time.Minute+time.Second)
	})
}
