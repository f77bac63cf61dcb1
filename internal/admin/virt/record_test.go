package virt

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	. "github.com/xensock/xensock/internal/testkit"
)

func loadText(t *testing.T, text string) (Region, error) {
	s := Store(t.TempDir())
	Check(t, os.WriteFile(s.file(soundRegion.Group), []byte(text), 0o600))
	r, _, err := s.load(soundRegion.Group)
	return r, err
}

var soundRecord = string(Must(json.MarshalIndent(record{recordVersion, soundRegion}, "", "  ")))

func TestARecordIsReadAsEditorsSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"a byte-order mark": "\ufeff" + soundRecord,
		"Windows line ends": strings.ReplaceAll(soundRecord+"\n\n", "\n", "\r\n"),
		"UTF-16":            Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(soundRecord)),
		"capitals":          strings.Replace(soundRecord, `"pmem"`, `"PMEM"`, 1),
		"a short mode":      strings.Replace(soundRecord, `"0600"`, `"600"`, 1),
	} {
		if r, err := loadText(t, text); r != soundRegion || err != nil {
			t.Errorf("%s: %+v, %v", name, r, err)
		}
	}
}

func TestADamagedRecordIsExplained(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{soundRecord, " \n", "it is empty"},
		{soundRecord, "[]", "it is a JSON array, and not an object"},
		{"\n}", "", "line 10 is not JSON: unexpected end"},
		{`"kept": false`, `"kept": false,`, "line 11 is not JSON"},
		{`"web",`, `“web”,`, "line 3 is not JSON"},
		{`"version": 1,`, "", `it has no "version"`},
		{`"web",`, `"db",`, `its "group" is "db", but its name says "web"`},
		{"/dev/shm", "/tmp", `its "path" is "/tmp/`},
		{`"pmem"`, `"dimm"`, `"dimm" is not a kind of device`},
		{"67108864", `"64M"`, `"size_bytes" is a JSON string, and must be a whole number`},
		{"67108864", "64000000", "the next is 64 MiB"},
		{"67108864", "0", `it has no "size_bytes"`},
		{`"uid": 0,`, "", `it needs a "uid" and a "gid"`},
		{`"0600"`, "600", `"mode" is a JSON number, and must be a string such as "0600"`},
		{`"0600"`, `"rw"`, `"rw" is not an octal mode`},
		{`"mode": "0600",`, "", `it has no "mode"`},
	} {
		_, err := loadText(t, strings.Replace(soundRecord, c.old, c.new, 1))
		refuses(t, err, "web.region.json is damaged: ")
		refuses(t, err, c.want)
	}
}
