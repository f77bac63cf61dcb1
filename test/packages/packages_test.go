//go:build full

package packages

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A release is one of Debian's, with its series of Open MPI and the series after that.
type release struct{ suite, series, nextSeries string }

func TestPackagesInCleanRoots(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a clean root its users")
	}
	for _, module := range []string{".", "dist/nfpm"} {
		output(t, exec.Command("go", "-C", filepath.Join(tree, module), "mod", "download"))
	}
	for _, rel := range []release{{"bookworm", "4.1", "4.2"}, {"trixie", "5.0", "5.1"}} {
		t.Run(rel.suite, func(t *testing.T) {
			clean := newRoot(t, rel.suite)
			rel.build(t, clean.clone(t))
			t.Run("a host takes the commands alone", func(t *testing.T) { commandsAlone(t, clean.clone(t)) })
			guest := clean.clone(t)
			t.Run("deb", func(t *testing.T) { rel.debs(t, guest) })
			t.Run("rpm", func(t *testing.T) { rel.rpms(t, guest) })
		})
	}
}

// joinPackages is a script that makes one package of the two, as xensock's was before it was split.
const joinPackages = `
	dpkg-deb --raw-extract /out/1.0/xensock_1.0_*.deb /joined
	dpkg-deb --extract /out/1.0/xensock_openmpi*.deb /joined
	rm -r /joined/usr/share/doc/xensock-openmpi
	sed -i -e 's/^Version:.*/Version: 0.9/' -e '/^Recommends:/d' /joined/DEBIAN/control
	dpkg-deb -Znone --build /joined /out/joined.deb
`

// build fills /out with both formats of versions 1.0 and 1.1, and with what else the tests install.
func (rel release) build(t *testing.T, r root) {
	const runMake = "make -C /src BUILD=/build "
	r.run(t, "apt-get install make")
	r.run(t, "! command -v gcc mpicc || exit 1; "+runMake+"package-commands VERSION=1.0 PACKAGEDIR=/out/commands")

	r.run(t, "apt-get install gcc libc6-dev dpkg-dev libopenmpi-dev openmpi-bin rpm")
	r.run(t, runMake+"-j2 package VERSION=1.0; mkdir /out/1.0; cp /build/xensock_*.deb /out/1.0")
	r.run(t, runMake+"package VERSION=v1.1; mkdir /out/1.1; cp /build/xensock_*.deb /out/1.1")
	r.prints(t, "ls /out/1.1", "xensock_1.1_amd64.deb xensock_openmpi"+rel.series+"_1.1_amd64.deb")
	r.run(t, "cmp /out/commands/xensock_1.0_amd64.deb /out/1.0/xensock_1.0_amd64.deb")
	r.run(t, joinPackages)
	installed := r.run(t, runMake+"--silent install DESTDIR=/stage")
	if strings.Contains(installed, "hides the component from the ranks") != (rel.suite == "trixie") {
		t.Errorf("make install must warn of PMIx's settings on Debian 13 alone, and printed:\n%s", installed)
	}
	r.run(t, "mpicc -o /out/exchange /src/test/packages/testdata/exchange.c")

	r.refuses(t, runMake+"package VERSION=1.0 PACKAGEFORMAT=rpm", "no RPM has")
	for _, series := range []string{rel.series, rel.nextSeries} {
		r.run(t, `rpmbuild -bb /src/test/packages/testdata/standin.spec -D '_rpmdir /out/standin' -D 'release_of_openmpi `+series+`.1' \
			-D "components $(ompi_info --parsable --path pkglibdir | cut -d: -f3)"`)
	}
	r.run(t, "rpm --install --justdb "+standIn("openmpi", rel.series))
	for _, version := range []string{"1.0", "1.1"} {
		r.run(t, runMake+"package PACKAGEFORMAT=rpm VERSION="+version+" PACKAGEDIR=/out/"+version)
	}
}

func standIn(name, series string) string {
	return "/out/standin/*/" + name + "-" + series + ".1-*.rpm"
}

const (
	// states prints whether each unit is enabled: regions, relay and watch.
	states = "cd /usr/lib/systemd/system; systemctl is-enabled xensock-*.service || :"
	// attach leaves what xsctl attach leaves on a host.
	attach = `
		systemctl enable xensock-regions xensock-watch
		mkdir -p /var/lib/xensock
		install -D /dev/null /etc/apparmor.d/abstractions/libvirt-qemu.d/xensock
	`
	// configure changes the relay's settings, and configured prints that change.
	configure  = "echo '# edited' >>/etc/default/xensock-relay;"
	configured = "tail -n 1 /etc/default/xensock-relay"
	// pmixSettings is the file that hides the components from Debian 13's ranks.
	pmixSettings = "/usr/lib/*/pmix2/share/pmix-mca-params.conf"
	leftovers    = `find /etc /usr /var/lib ! -path '/var/lib/apt/*' \( -name '*xensock*' -o -name '*xsctl*' \)`
)

func commandsAlone(t *testing.T, r root) {
	r.run(t, "apt-get install --install-recommends /out/commands/xensock_*.deb")
	r.prints(t, "find /usr -name 'libmpi*' -o -name 'mca_*'", "")
	r.prints(t, states, "disabled disabled disabled")
	r.prints(t, "systemd-analyze verify --man=no /usr/lib/systemd/system/xensock-*", "")
	r.run(t, "getent group xensock; xsctl region create /dev/shm/region --size 1M")

	r.run(t, "cd /usr/lib/systemd/system; systemctl enable xensock-*.service; apt-get purge xensock")
	r.prints(t, leftovers, "")
}

// works checks that both parts are there, in this version, and that a user's job runs on shared memory.
func works(t *testing.T, r root, version string) {
	t.Helper()
	r.prints(t, "xsctl --version", "xsctl version "+version)
	out := r.runOffline(t, `cd /tmp; HOME=/tmp setpriv --reuid nobody --regid nogroup --clear-groups timeout 120 \
		mpirun -n 2 --oversubscribe --mca pml ob1 --mca btl xensock,self --mca btl_xensock_require_shm 1 /out/exchange`)
	if !strings.Contains(out, "exchanged") {
		t.Errorf("the job printed:\n%s", out)
	}
}

func (rel release) debs(t *testing.T, r root) {
	r.run(t, "apt-get install /out/1.0/xensock_*.deb openmpi-bin")
	works(t, r, "1.0")
	r.prints(t, states, "disabled disabled disabled")
	r.prints(t, "dpkg-query -W -f '${Depends}' xensock-openmpi | grep -o '<< .*~'", "<< "+rel.nextSeries+"~")
	r.run(t, attach+configure+"apt-get install /out/1.1/xensock_*.deb")
	works(t, r, "1.1")
	r.prints(t, configured, "# edited")
	r.prints(t, states, "enabled disabled enabled")

	r.run(t, "apt-get remove xensock")
	r.prints(t, "find /usr -name '*xensock*' -o -name 'pmix*.distrib'; dpkg-divert --list xensock-openmpi", "")
	r.run(t, "grep ^mca_base_component_path "+pmixSettings)
	r.run(t, "test -e /etc/apparmor.d/abstractions/libvirt-qemu.d/xensock; apt-get purge xensock")
	r.prints(t, leftovers, "")

	r.run(t, "apt-get install /out/joined.deb"+attach+"apt-get install /out/1.1/xensock_*.deb")
	works(t, r, "1.1")
	r.prints(t, states, "enabled disabled enabled")
	r.prints(t, "dpkg --verify xensock xensock-openmpi", "")
	r.run(t, "touch /var/lib/xensock/default.region.json; apt-get purge xensock")
	r.prints(t, leftovers, "/var/lib/xensock")
	r.run(t, "rm -r /var/lib/xensock; groupdel xensock")
}

// rpms runs the real rpm and the real scripts, but on Debian's files.
func (rel release) rpms(t *testing.T, r root) {
	const install = "rpm --install /out/1.0/xensock-*.rpm"
	r.run(t, "apt-get install rpm openmpi-bin")
	// This fault is Debian's, so only the Debian package mends it.
	r.run(t, "sed -i /^mca_base_component_path/d "+pmixSettings)
	r.refuses(t, install, "libc.so.6(GLIBC_2.")
	r.run(t, "rpm --install --justdb "+standIn("base", rel.series))
	r.refuses(t, install, "openmpi >= 2:"+rel.series+".1 is needed by xensock-openmpi")
	r.run(t, "rpm --install --test /out/1.0/xensock-1.0-*.rpm")

	r.run(t, "rpm --install --justdb "+standIn("openmpi", rel.series)+"; "+install+"; getent group xensock")
	works(t, r, "1.0")
	r.prints(t, states, "disabled disabled disabled")
	r.refuses(t, "rpm --upgrade --test "+standIn("openmpi", rel.nextSeries), "openmpi < 2:"+rel.nextSeries+"~ is needed")
	r.run(t, attach+configure+"rpm --upgrade /out/1.1/xensock-*.rpm; test -e /etc/apparmor.d/abstractions/libvirt-qemu.d/xensock")
	works(t, r, "1.1")
	r.prints(t, states, "enabled disabled enabled")
	r.prints(t, configured, "# edited")
	r.prints(t, "rpm --verify --noconfig xensock xensock-openmpi", "")

	r.run(t, "rpm --erase xensock xensock-openmpi")
	r.prints(t, leftovers, "/etc/default/xensock-relay.rpmsave")
}
