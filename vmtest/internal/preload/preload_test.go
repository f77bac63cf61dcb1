package preload

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestLinksAreFollowedAndParentsComeFirst(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	for _, err := range []error{
		os.Mkdir("real", 0o755),
		os.WriteFile("real/file", []byte("text"), 0o644),
		os.WriteFile("real/other", nil, 0o644),
		os.Symlink("real", "alias"),
		os.Symlink("file", "real/link"),
		os.Symlink("loop", "real/loop"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for _, f := range Collect([]string{dir + "/alias/l*", dir + "/missing"}) {
		if name, ok := strings.CutPrefix(f.Path, dir+"/"); ok {
			got = append(got, name+"="+string(f.Data))
		}
	}
	if want := []string{"alias=real", "real=", "real/link=file", "real/file=text"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
