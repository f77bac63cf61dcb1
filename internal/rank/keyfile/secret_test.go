package keyfile

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	. "github.com/xensock/xensock/internal/testkit"
)

func inHomeWith(t *testing.T, saved string) (Key, error) {
	home := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(home, ".xensock.key"), []byte(saved), 0o600))
	return InHome(home)
}

func TestTextIsOneKeyHoweverItIsSaved(t *testing.T) {
	for _, clean := range []string{"q0mJ3v1Zr8yXw5TnB7kLdA==", "two lines, as base64\nwraps a long key", "Schlüssel für die Gäste"} {
		windows := strings.ReplaceAll(clean, "\n", "\r\n") + "\r\n"
		for _, saved := range []string{
			clean, clean + "\n", clean + "\n\n", " " + clean + " \t\n", windows, "\ufeff" + clean, "\ufeff" + windows,
			Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)),
			Must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(windows)),
		} {
			if key, err := inHomeWith(t, saved); key.Secret != clean || err != nil {
				t.Errorf("%q gave %q, %v", saved, key.Secret, err)
			}
		}
	}
}

func TestRandomBytesAreTheKeyAsTheyAre(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for range 1000 {
		for _, ends := range [][2]string{{"", ""}, {"", "\n"}, {"", "\r\n"}, {" ", " "}, {"\ufeff", ""}} {
			saved := make([]byte, minLength)
			Must(random.Read(saved))
			copy(saved, ends[0])
			copy(saved[minLength-len(ends[1]):], ends[1])
			if got := Secret(saved); !bytes.Equal(got, saved) {
				t.Fatalf("%q gave %q", saved, got)
			}
		}
	}
	const shortest = "\x9c\x01\xf3\x7a\x00\xd2\x41\x88\xe0\x15\x6b\xc7\x2e\xb9\x54\n"
	if key, err := inHomeWith(t, shortest); key.Secret != shortest || err != nil {
		t.Errorf("got %q, %v", key.Secret, err)
	}
}

func TestWhiteSpaceDoesNotLengthenAKey(t *testing.T) {
	for saved, want := range map[string]string{"\ufefffifteen letters\r\n": "has 15 bytes", strings.Repeat("\n", 20): "has 0 bytes"} {
		if _, err := inHomeWith(t, saved); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", saved, err)
		}
	}
}
