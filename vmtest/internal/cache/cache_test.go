package cache

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"
)

func TestLockExcludesUntilReleased(t *testing.T) {
	entry := filepath.Join(t.TempDir(), "entry")
	unlock, err := Lock(t.Context(), entry)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Lock(ctx, entry); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("second lock: got %v, want a timeout", err)
	}
	time.AfterFunc(50*time.Millisecond, unlock)
	again, err := Lock(t.Context(), entry)
	if err != nil {
		t.Fatal(err)
	}
	again()
}

func TestATildeIsTheHomeDirectory(t *testing.T) {
	home := t.TempDir()
	t.Chdir(t.TempDir())
	t.Setenv("HOME", home)
	t.Setenv("XSVM_CACHE", "~/cache")
	dir, err := Dir()
	if dir != home+"/cache" {
		t.Errorf("got %q, %v", dir, err)
	}
}
