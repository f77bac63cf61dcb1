package main

import (
	"errors"
	"os"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

func TestTheRelayReadsEveryLineOfAList(t *testing.T) {
	for flag, list := range map[string]string{"--expose": "80\r\nbogus\n", "--neighbour": "10.0.0.2\nbogus"} {
		var out strings.Builder
		status := run([]string{"relay", "--region", "absent", flag, list}, &out, &out)
		if status != 1 || !strings.Contains(out.String(), flag+` "bogus"`) {
			t.Errorf("%s: status %d, and %q", flag, status, &out)
		}
	}
}

// These fail before anything is asked of the kernel. The rest is tested in guests.
func TestBadArgumentsOfTheRelay(t *testing.T) {
	t.Chdir(t.TempDir())
	Check(t, errors.Join(os.WriteFile("short", []byte("secret"), 0o600), os.WriteFile("empty", nil, 0o600)))
	Check(t, errors.Join(os.WriteFile("windows", []byte("\ufefffifteen letters\r\n"), 0o600), os.WriteFile("blank", []byte(" \n"), 0o600)))
	Check(t, os.WriteFile("random", []byte("\x9c\x01\xf3\x7a\x00\xd2\x41\x88\xe0\x15\x6b\xc7\x2e\xb9\n"), 0o600))
	for args, want := range map[string]string{
		"relay --expose http":            `--expose "http": use ports from 1 to 65535`,
		"relay --expose 80,65536":        `--expose "65536"`,
		"relay --expose 0":               "port 0 is no port",
		"relay --port 80 --expose 80":    "port 80 is the relay's own",
		"relay --max-connections 0":      "use 1 or more",
		"relay --key-file short":         "the key has 6 bytes",
		"relay --key-file empty":         "the key has 0 bytes",
		"relay --key-file windows":       "the key has 15 bytes",
		"relay --key-file random":        "the key has 15 bytes",
		"relay --key-file blank":         "the key has 0 bytes",
		"relay --expose 7000-8000":       "port 7707 is the relay's own",
		"relay --expose 5003-5000":       `--expose "5003-5000": the range runs backwards`,
		"relay --port 0100 --expose 100": "port 100 is the relay's own",
		"relay --neighbor ,127.0.0.1,":   "cannot be a neighbour",
		"run --to vm2 -- ./absent":       "as in vm2:5201",
		"run --to , -- ./absent":         "as in vm2:5201",
		"run --wait -1 -- ./absent":      "use a positive time",
		"relay --key-file absent":        "--key-file: open absent",
		"relay --neighbour vm2":          "use an IP address",
		"relay --neighbour 127.0.0.1":    "cannot be a neighbour",
		"run":                            "see xsctl run --help",
		"run -- ./absent --not-my-own":   "no such file",
		"flows --interval 0s":            "use a positive time",
	} {
		if strings.HasPrefix(args, "relay") {
			args += " --region absent" // so that no relay starts here, even if a check is lost
		}
		var stdout, stderr strings.Builder
		if status := run(strings.Fields(args), &stdout, &stderr); status != 1 || !strings.Contains(stderr.String(), want) {
			t.Errorf("%s: status %d, and %q", args, status, &stderr)
		}
	}
}
