package slurm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestOnlyAJobWithoutTheGroupIsAdvised(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file to a group that it is not in")
	}
	const stranger = 4001
	for name, c := range map[string]struct {
		job     string
		group   int
		mode    os.FileMode
		advised bool
	}{
		"a job without the group":     {"7", stranger, 0o660, true},
		"no job":                      {"", stranger, 0o660, false},
		"a job with the group":        {"7", os.Getegid(), 0o660, false},
		"a group that would not help": {"7", stranger, 0o640, false},
	} {
		t.Setenv("SLURM_JOB_ID", c.job)
		path := filepath.Join(t.TempDir(), "device")
		Check(t, os.WriteFile(path, nil, 0o600), os.Chown(path, -1, c.group), os.Chmod(path, c.mode))
		cure := GroupCure(path)
		if (cure != "") != c.advised || c.advised && !strings.Contains(cure, "lacks group 4001") {
			t.Errorf("%s: got %q", name, cure)
		}
	}
}
