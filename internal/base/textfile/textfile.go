// Package textfile reads text files as editors save them. It is for the commands: the
// importable packages must not use it, because it needs another module.
package textfile

import (
	"bytes"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text in UTF-8, without a byte-order mark, and with LF for CRLF. The
// file is in UTF-8, or in UTF-16 with a byte-order mark.
func Read(path string) ([]byte, error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), err
}
