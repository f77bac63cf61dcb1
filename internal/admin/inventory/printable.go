package inventory

import (
	"strconv"
	"unicode/utf8"
)

// Printable writes what a terminal would not show as such, or is not UTF-8, in
// the escapes of a Go string. It leaves its own results alone.
func Printable(text string) string {
	var out []byte
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; r != utf8.RuneError && strconv.IsPrint(r) {
			out = append(out, piece...)
		} else {
			quoted := strconv.QuoteToASCII(piece)
			out = append(out, quoted[1:len(quoted)-1]...)
		}
		text = text[size:]
	}
	return string(out)
}
