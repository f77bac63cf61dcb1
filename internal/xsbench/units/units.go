// Package units prints measured figures, with three digits and a unit that suits them.
package units

import "strconv"

// A Unit is a quantity's names, each 1000 times the one before.
type Unit []string

// The units in which figures are measured.
var (
	Nanoseconds       = Unit{"ns", "µs", "ms", "s"}
	BytesPerSecond    = Unit{"B/s", "kB/s", "MB/s", "GB/s", "TB/s"}
	MessagesPerSecond = Unit{"/s", "k/s", "M/s", "G/s"}
)

// Scale returns the value in the name that suits it, and that name.
func (u Unit) Scale(value float64) (float64, string) {
	for ; value >= 999.5 && len(u) > 1; u = u[1:] {
		value /= 1000
	}
	return value, u[0]
}

// Format returns text such as "1.50 µs".
func (u Unit) Format(value float64) string {
	value, name := u.Scale(value)
	return ThreeDigits(value) + " " + name
}

// ThreeDigits gives a number below 100 the decimals that make three digits.
func ThreeDigits(value float64) string {
	decimals := 0
	for limit := 99.95; value < limit && decimals < 2; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
