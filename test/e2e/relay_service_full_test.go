//go:build mpi && guests && long && full

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// relayedClient has the lines that the manual gives to a service whose connections are relayed.
const relayedClient = `[Unit]
Wants=xensock-relay.service
After=xensock-relay.service

[Service]
Slice=xensock.slice
Type=oneshot
ExecStart=/run/xsvm/bin/peer paths ` + exposed4 + `
StandardOutput=truncate:/run/client.out
`

// bootSystemd runs this machine's systemd as the first process of a PID namespace. It has no
// units but those in /run/units, and finds xsctl and the relay's settings in their usual places.
const bootSystemd = `unshare --pid --fork --kill-child --mount-proc sh -ec '
	mount --bind /run/xsvm/bin /usr/local/bin
	mount --bind /run/default /etc/default
	exec env container=xsvm SYSTEMD_UNIT_PATH=/run/units /lib/systemd/systemd --unit=basic.target'`

// TestTheRelayAsAService has the packaged unit in vm1, and a server in vm2.
func TestTheRelayAsAService(t *testing.T) {
	t.Parallel()
	c := boot(t, vmtest.Config{Guests: 2})
	c.installRelays(t)
	vm1, vm2 := c.Guests[0], c.Guests[1]
	unit := Must(os.ReadFile(filepath.Join(root, "dist/xensock-relay.service")))
	settings := string(Must(os.ReadFile(filepath.Join(root, "dist/xensock-relay.default"))))
	Check(t, os.WriteFile(filepath.Join(c.dir, "xensock-relay.service"), unit, 0o644))
	Check(t, os.WriteFile(filepath.Join(c.dir, "client.service"), []byte(relayedClient), 0o644))
	shell(t, vm1, `mkdir /run/units /run/default; cp *.service /run/units; cd /run/units
		for name in basic sysinit; do printf '[Unit]\nDefaultDependencies=no\n' >$name.target; done
		printf '[Service]\nStandardOutput=append:/run/relay.log\n' | install -D -m 644 /dev/stdin xensock-relay.service.d/log.conf`)

	// vm1's settings and key are as an editor on Windows saves them.
	setOptions := func(options string) {
		edited := strings.Replace(settings, `OPTIONS=""`, `OPTIONS="`+options+`"`, 1)
		Check(t, os.WriteFile(filepath.Join(c.dir, "settings"), []byte("\ufeff"+strings.ReplaceAll(edited, "\n", "\r\n")), 0o644))
		shell(t, vm1, "cp settings /run/default/xensock-relay")
	}
	setOptions("--expose 7001-7002 --key-file /run/key")
	shell(t, vm1, `printf '\357\273\277the key of this test group\r\n' >/run/key; chown 1 /run/key; chmod 600 /run/key`)
	shell(t, vm2, "printf 'the key of this test group' >/run/key")
	startDaemon(t, vm1, "peer serve tcp/:7002").says(t, "listening")
	startDaemon(t, vm2, "peer serve tcp/:7001").says(t, "listening")
	startDaemon(t, vm2, "xsctl relay --expose 7001 --key-file /run/key").says(t, "ready")

	systemd := startDaemon(t, vm1, bootSystemd)
	shell(t, vm1, "until [ -S /run/systemd/private ]; do kill -0 "+systemd.pid+"; sleep 0.1; done")
	inside := "nsenter --pid --mount --target $(cat /proc/" + systemd.pid + "/task/*/children) "
	systemctl := inside + "systemctl "
	gives(t, vm1, inside+"env SYSTEMD_UNIT_PATH=/run/units systemd-analyze verify --man=no /run/units/xensock-relay.service")

	t.Run("a service is relayed from its first connection", func(t *testing.T) {
		gives(t, vm1, systemctl+"start client; cat /run/client.out", "relayed")
		gives(t, vm1, "peer paths "+exposed4, "direct")
	})
	t.Run("the settings expose a range", func(t *testing.T) {
		gives(t, vm2, "xsctl run --require --wait 2m --to vm1:7002 peer paths 10.77.0.1:7002", "relayed")
	})
	t.Run("a relay that is killed comes back", func(t *testing.T) {
		shell(t, vm1, systemctl+"kill --signal=KILL xensock-relay")
		Eventually(t, "systemd has restarted the relay", func() bool {
			return shell(t, vm1, systemctl+"show --value -p NRestarts -p ActiveState xensock-relay") == "1\nactive\n"
		})
		gives(t, vm1, "xsctl run --require --wait 0 peer paths "+exposed4, "relayed")
	})
	t.Run("a stop is no failure", func(t *testing.T) {
		gives(t, vm1, systemctl+"stop xensock-relay; "+systemctl+"show --value -p Result xensock-relay", "success")
	})
	t.Run("bad settings fail the start", func(t *testing.T) {
		setOptions("--expose 7002-7001")
		refuses(t, vm1, systemctl+"start xensock-relay || { cat /run/relay.log; false; }", "the range runs backwards")
	})
}
