package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestEveryWayToSaveGivesTheSameText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if _, err := Read(path); !errors.Is(err, fs.ErrNotExist) {
		t.Error("a missing file gives", err)
	}
	for name, saved := range map[string]string{
		"clean":             "é\nb\n",
		"CRLF":              "é\r\nb\r\n",
		"UTF-8 with a mark": "\xef\xbb\xbfé\nb\n",
		"UTF-16LE":          "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\r\x00\n\x00",
		"UTF-16BE":          "\xfe\xff\x00\xe9\x00\n\x00b\x00\n",
	} {
		Check(t, os.WriteFile(path, []byte(saved), 0o600))
		if text, err := Read(path); string(text) != "é\nb\n" || err != nil {
			t.Errorf("%s: %q, %v", name, text, err)
		}
	}
}
