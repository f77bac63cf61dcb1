//go:build faults

package trace

// Observer is called before and after each message, perhaps with a link's locks held.
// The program sets it before it makes a link.
var Observer func(message string, sent bool)

// Sending marks the moment before a message is sent, and its result the moment after.
func Sending(message string) (sent func()) {
	Observer(message, false)
	return func() { Observer(message, true) }
}
