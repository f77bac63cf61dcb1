// Package linkhook shows a test each message with which a link is set up, switched
// or closed, so that it can put a fault there. No data passes through it.
package linkhook

// Observer, if set before any link exists, is called before each such message is
// sent, and again after. The link's mutex may be held.
var Observer func(message string, sent bool)

// Sending announces a message. Call the result once that has been sent.
func Sending(message string) (sent func()) {
	if Observer == nil {
		return func() {}
	}
	Observer(message, false)
	return func() { Observer(message, true) }
}
