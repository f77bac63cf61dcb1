// Package testkit is the few words that most of the project's tests are written in.
package testkit

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

// Must panics on an error.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Second keeps only the error.
func Second[T any](_ T, err error) error { return err }

// IsAny reports whether err matches one of the kinds.
func IsAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// Check ends the test if there is any error.
func Check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Together runs the steps at once, and returns their errors.
func Together(steps ...func() error) error {
	errs := make([]error, len(steps))
	var all sync.WaitGroup
	for i, step := range steps {
		all.Go(func() { errs[i] = step() })
	}
	all.Wait()
	return errors.Join(errs...)
}

// Eventually ends the test unless something holds within a minute.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// RegionFile makes a file of zeros, which its first user formats.
func RegionFile(t testing.TB, size int64) string {
	path := filepath.Join(t.TempDir(), "region")
	Check(t, os.WriteFile(path, nil, 0o600), os.Truncate(path, size))
	return path
}
