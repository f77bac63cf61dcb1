package keyfile

import (
	"bytes"
	"encoding/binary"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Secret returns the key in a file's contents. Text is the same key however an editor has saved
// it: with white space around it, with CRLF, or with a byte-order mark of UTF-8 or UTF-16.
// Anything else is the key byte for byte, so random bytes that end in a newline keep it.
func Secret(saved []byte) []byte {
	text := decode(saved)
	if !utf8.Valid(text) || bytes.ContainsFunc(text, isBinary) {
		return saved
	}
	return bytes.TrimSpace(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
}

func isBinary(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) && !unicode.IsSpace(r) }

// decode follows a byte-order mark, and removes it. Package textfile would add a module to the
// importable packages.
func decode(saved []byte) []byte {
	const mark = '\ufeff'
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(saved) >= 2 && len(saved)%2 == 0 && order.Uint16(saved) == mark {
			units := make([]uint16, len(saved)/2)
			_, _ = binary.Decode(saved, order, units) // the lengths agree
			return []byte(string(utf16.Decode(units[1:])))
		}
	}
	return bytes.TrimPrefix(saved, []byte(string(mark)))
}
