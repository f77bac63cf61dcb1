// Package socket tests Listen, Dial and Conn from outside, on every path. Package e2e
// runs the same tests between guests.
package socket
