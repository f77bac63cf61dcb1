//go:build mpi && guests && long

package e2e

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/sys/machine"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// debs are the files of the two packages.
type debs struct{ commands, components string }

// String lists them for a shell.
func (d debs) String() string { return d.commands + " " + d.components }

// makePackages builds the packages into dir, as an ordinary user with a strict umask.
func makePackages(t *testing.T, dir, version string) debs {
	cmd := exec.Command("sh", "-c", `umask 077; make package "$@"`, "sh", "-C", root, "VERSION="+version, "PACKAGEDIR="+dir)
	if os.Geteuid() == 0 {
		user := []syscall.SysProcIDMap{{ContainerID: 4000, HostID: 0, Size: 1}}
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: user, GidMappings: user}
	}
	outputOf(t, cmd)
	return debs{
		commands:   filepath.Join(dir, "xensock_"+version+"_amd64.deb"),
		components: filepath.Join(dir, "xensock_openmpi4.1_"+version+"_amd64.deb"),
	}
}

// startUdev is a script that runs udev in a guest, with udevadm in /run.
func startUdev(t *testing.T, dir string) string {
	return fmt.Sprintf(`
		cp %q /run/udevadm
		ln -sf udevadm /run/systemd-udevd
		/run/systemd-udevd --daemon </dev/null >/run/udev.log 2>&1
		`, udevadm(t, dir))
}

// becomeFreshMachine is a script that gives a guest a /usr and a /var of its own to
// install into, and hides the checkout. It removes what only the host's root can
// read, what the host may have of xensock, and the indexing of all the host's manuals.
const becomeFreshMachine = `
	for dir in /usr /var; do
		mkdir -p /run/fresh/upper$dir /run/fresh/work$dir
		mount -t overlay -o lowerdir=$dir,upperdir=/run/fresh/upper$dir,workdir=/run/fresh/work$dir overlay $dir
	done
	mount -t tmpfs -o ro none %q
	rm -f /var/lib/dpkg/lock* /var/lib/dpkg/triggers/Lock /etc/.pwd.lock /etc/shadow* /etc/gshadow*
	rm -f /usr/local/bin/xs* /etc/udev/rules.d/*xensock* /etc/dpkg/dpkg.cfg.d/docker
	sed -i /^xensock:/d /etc/group
	: >/var/lib/dpkg/triggers/File
	ln -sf /run/udevadm /usr/bin/udevadm
	chmod a+rx .. .
`

// helpTree returns a command's path and those of all that its help leads to.
func helpTree(t *testing.T, bin string, path ...string) [][]string {
	all := [][]string{path}
	help := outputOf(t, exec.Command(filepath.Join(bin, path[0]), slices.Concat(path[1:], []string{"--help"})...))
	_, list, _ := strings.Cut(help, "Available Commands:\n")
	list, _, _ = strings.Cut(list, "\n\n")
	for line := range strings.Lines(list) {
		if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
			all = append(all, helpTree(t, bin, slices.Concat(path, []string{name})...)...)
		}
	}
	return all
}

func checkContents(t *testing.T, packages debs, unpacked string) {
	for _, deb := range []string{packages.commands, packages.components} {
		for line := range strings.Lines(outputOf(t, exec.Command("dpkg-deb", "--contents", deb))) {
			if !regexp.MustCompile(`^([d-]rwxr-xr-x|-rw-r--r--) root/root `).MatchString(line) {
				t.Errorf("wrong mode or owner: %s", line)
			}
			if strings.HasSuffix(line, ".h\n") || strings.HasSuffix(line, ".a\n") {
				t.Errorf("libxensock's interface is private: %s", line)
			}
		}
	}
	for deb, want := range map[string]string{
		packages.commands:   `^passwd \| systemd-sysusers\n$`,
		packages.components: `^xensock \(= 1\.1\), libc6 .*libopenmpi\S+ \(>= 4\.1.*\(<< 4\.2~\)`,
	} {
		depends := outputOf(t, exec.Command("dpkg-deb", "--field", deb, "Depends"))
		if !regexp.MustCompile(want).MatchString(depends) {
			t.Errorf("%s depends on %s", deb, depends)
		}
	}
	files := map[string]string{
		"lib/systemd/system/xensock-watch.service":   "\nExecStart=/usr/bin/xsctl watch\n",
		"lib/systemd/system/xensock-regions.service": "\nExecStart=/usr/bin/xsctl region restore\n",
		"lib/systemd/system/xensock-relay.service":   "\nExecStart=/usr/bin/xsctl relay",
		"share/doc/xensock-openmpi/copyright":        "BSD 3-Clause",
		"share/doc/xensock/docs/hosts/install.md":    "make package",
		"lib/modules-load.d/xensock.conf":            "\nxen-gntalloc\n",
		"share/doc/xensock/copyright":                "BSD 3-Clause",
		"share/doc/xensock/third-party-licences.gz":  "github.com/spf13/cobra@",
		"share/man/man1/xsctl-region-create.1.gz":    `\-\-size`,
	}
	for _, name := range commandNames() {
		files["share/bash-completion/completions/"+name] = "-F __start_" + name
		files["share/zsh/vendor-completions/_"+name] = "#compdef " + name
		files["share/fish/vendor_completions.d/"+name+".fish"] = "complete -c " + name
		for _, path := range helpTree(t, unpacked+"/usr/bin", name) {
			files["share/man/man1/"+strings.Join(path, "-")+".1.gz"] += ""
		}
	}
	for file, want := range files {
		if text := outputOf(t, exec.Command("zcat", "--force", filepath.Join(unpacked, "usr", file))); text == "" || !strings.Contains(text, want) {
			t.Errorf("%s lacks %q", file, want)
		}
	}
}

func TestPackage(t *testing.T) {
	t.Parallel()
	dir, unpacked, agent := t.TempDir(), t.TempDir(), t.TempDir()
	older, newer := makePackages(t, dir, "1.0"), makePackages(t, dir, "1.1")
	outputOf(t, exec.Command("dpkg-deb", "--extract", newer.commands, unpacked))
	outputOf(t, exec.Command("dpkg-deb", "--extract", newer.components, unpacked))
	t.Run("contents", func(t *testing.T) { checkContents(t, newer, unpacked) })
	component := strings.TrimPrefix(Must(filepath.Glob(unpacked + "/usr/lib/*/openmpi/lib/*/mca_btl_*.so"))[0], unpacked)

	// The packaged xsvm is the guests' agent, and has nothing beside it for them to find.
	Check(t, os.Rename(unpacked+"/usr/bin/xsvm", agent+"/xsvm"))
	booted, err := vmtest.Boot(t.Context(), vmtest.Config{Dir: dir, BinDir: agent, MemoryDevice: vmtest.Pmem,
		Env: append([]string{"PATH=/usr/sbin:/usr/bin"}, guestEnv...)})
	Check(t, err)
	defer booted.Close()
	// The host formats the region, as xsctl attach does.
	Must(grant.CreateRegionFor(grant.Pmem, booted.RegionPath(0), vmtest.DefaultRegionSize, 0o600))
	vm1, vm2 := booted.Guests[0], booted.Guests[1]
	inBoth := func(t *testing.T, scripts ...string) {
		run := func(g *vmtest.Guest, script string) error {
			ctx, cancel := context.WithTimeout(t.Context(), hang)
			defer cancel()
			if out, err := g.Output(ctx, "sh", "-exc", script); err != nil {
				return fmt.Errorf("%s: %w\n%s", g.Name, err, out)
			}
			return nil
		}
		Check(t, Together(func() error { return run(vm1, scripts[0]) }, func() error { return run(vm2, scripts[len(scripts)-1]) }))
	}
	inBoth(t, fmt.Sprintf(becomeFreshMachine, root)+startUdev(t, dir))
	// One guest has no systemd to make the group. Its ID can differ, and xsvm-rsh passes on IDs.
	inBoth(t, "dpkg --install "+older.String(), "rm -f /usr/bin/systemd-sysusers; dpkg --install "+older.String())
	var group, theirs int
	const groupID = "getent group xensock | cut -d: -f3"
	Must(fmt.Sscan(shell(t, vm1, groupID)+shell(t, vm2, groupID), &group, &theirs))
	member := fmt.Sprintf("setpriv --reuid 4000 --regid 4000 --groups %d,%d env HOME=/tmp ", group, theirs)
	c := cluster{Cluster: booted, dir: dir, launcher: func(ctx context.Context, output io.Writer, args []string) error {
		return vm1.Run(ctx, vmtest.Cmd{Args: append(strings.Fields(member+"mpirun"), args...), Stdout: output, Stderr: output})
	}}
	reportsVersion := func(t *testing.T, version string) {
		for _, name := range commandNames() {
			if got := shell(t, vm1, name+" --version"); got != name+" version "+version+"\n" {
				t.Errorf("got %q, want version %s", got, version)
			}
		}
	}

	t.Run("only the group has the region and the UUID", func(t *testing.T) {
		const uuid = "cat /sys/class/dmi/id/product_uuid"
		if got := shell(t, vm2, member+uuid); got != vm2.UUID+"\n" {
			t.Errorf("got %q, want %s", got, vm2.UUID)
		}
		for _, command := range []string{uuid, "xsctl region status"} {
			if out := shell(t, vm2, "! "+asUser(4003)+command); !strings.Contains(out, "ermission denied") {
				t.Errorf("%s: %s", command, out)
			}
		}
	})
	t.Run("a user's job outlives an upgrade", func(t *testing.T) {
		reportsVersion(t, "1.0")
		c.during(t, func(pids [2]int) {
			known := Must(grant.InspectRegion(c.RegionPath(0))).Guests
			for i, g := range c.Guests {
				if maps := shell(t, g, fmt.Sprintf("cat /proc/%d/maps", pids[i])); !strings.Contains(maps, " "+component+"\n") {
					t.Errorf("the rank in %s has not loaded %s:\n%s", g.Name, component, maps)
				}
				if !slices.ContainsFunc(known, func(s grant.GuestStatus) bool { return machine.FormatUUID(s.UUID) == g.UUID }) {
					t.Errorf("the host cannot tell %s by its UUID: %+v", g.Name, known)
				}
			}
			// Ranks that spin would starve dpkg.
			inBoth(t, fmt.Sprint("kill -STOP ", pids[0]), fmt.Sprint("kill -STOP ", pids[1]))
			shell(t, vm1, "dpkg --install "+newer.String())
			inBoth(t, fmt.Sprint("kill -CONT ", pids[0]), fmt.Sprint("kill -CONT ", pids[1]))
		}, "--host vm1,vm2 peer_timeout=0", traffic, "until stop")
		reportsVersion(t, "1.1")
		if out := shell(t, vm1, "dpkg --verify xensock xensock-openmpi"); out != "" {
			t.Error(out)
		}
	})
	t.Run("payload stays off the network", func(t *testing.T) {
		if !c.offNetwork(t, "") {
			t.Error("1% or more went over the network")
		}
	})
	t.Run("removal and purge", func(t *testing.T) {
		// The links are what "systemctl enable" makes, and the rule is where xsctl attach puts it.
		const use = `
			mkdir -p /etc/systemd/system/multi-user.target.wants /var/lib/xensock
			ln -s /usr/lib/systemd/system/xensock-*.service /etc/systemd/system/multi-user.target.wants
			install -D /dev/null /etc/apparmor.d/abstractions/libvirt-qemu.d/xensock
		`
		const leftovers = `find /run/fresh/upper /run/xsvm/upper/etc ! -type c \( -name '*xensock*' -o -name '*xs[bcv]*' \) -printf '/%P\n'`
		inBoth(t, use+"dpkg --remove xensock-openmpi xensock; test ! -e /usr/bin/xsctl -a ! -e "+component+"; dpkg --purge xensock",
			use+"touch /var/lib/xensock/default.region.json; dpkg --purge xensock-openmpi xensock; test -e /var/lib/xensock/default.region.json")
		for g, want := range map[*vmtest.Guest]string{vm1: "", vm2: "/var/lib/xensock\n"} {
			if got := shell(t, g, leftovers); got != want {
				t.Errorf("%s is left with %q, want %q", g.Name, got, want)
			}
		}
	})
}

// udevSparesDom0 checks that the package's rule, which dom0 gets along with xsctl,
// opens xenbus only in guests.
func (c cluster) udevSparesDom0(t *testing.T) {
	script := fmt.Sprintf(`
		echo xensock:x:%d: >>/etc/group
		mkdir -p /etc/udev/rules.d
		cp %q /etc/udev/rules.d
		%s
		/run/udevadm trigger --action=add --subsystem-match=misc --sysname-match='xen?xenbus' --settle
		/run/udevadm control --exit
		stat -c '%%G %%a' /dev/xen/xenbus`, xensockGroup, filepath.Join(root, "dist/60-xensock.rules"), startUdev(t, c.dir))
	for g, want := range map[*vmtest.Guest]string{c.Guests[0]: "xensock 660\n", c.Dom0(0): "root 600\n"} {
		if got := shell(t, g, script); got != want {
			t.Errorf("xenbus in %s: got %q, want %q", g.Name, got, want)
		}
	}
	for g, want := range map[*vmtest.Guest]string{c.Guests[0]: "physics 660", c.Dom0(0): "root 600"} {
		gives(t, g, fmt.Sprintf("echo physics:x:%d: >>/etc/group\n", physicsGroup)+siteRule(physicsGroup)+script, want)
	}
}
