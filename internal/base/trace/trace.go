//go:build !faults

// Package trace marks each message with which a link is set up, switched or closed.
// It compiles to nothing, except in the build for the fault trials, which has the tag
// "faults" and stops or kills the process at each mark in turn.
package trace

// Sending marks the moment before a message is sent, and its result the moment after.
func Sending(message string) (sent func()) { return func() {} }
