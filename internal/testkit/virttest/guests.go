//go:build guests

package virttest

import (
	"io"
	"net"
	"os"
	"strings"
	"text/template"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// The second CPU keeps emulated atomic instructions atomic. libvirt has no
// interface type for Unix datagrams, which need no network on the host.
var guestXML = template.Must(template.New("").Parse(`
<domain type="{{if eq .Accel.String "kvm"}}kvm{{else}}qemu{{end}}" xmlns:q="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>{{.Name}}</name><uuid>{{.UUID}}</uuid>
  <maxMemory slots="1" unit="G">2</maxMemory><memory unit="M">{{.MiB}}</memory><vcpu current="1">2</vcpu>
  <cpu><numa><cell id="0" cpus="0-1" memory="{{.MiB}}" unit="M"/></numa></cpu>
  <os>
    <type arch="x86_64" machine="pc">hvm</type>
    <kernel>{{.Kernel}}</kernel><initrd>{{.Initramfs}}</initrd><cmdline>{{.Cmdline}}</cmdline>
  </os>
  <features><acpi/></features><on_reboot>destroy</on_reboot>
  <devices>
    <controller type="usb" model="none"/><memballoon model="none"/>
    {{- if not .Portable}}
    <filesystem accessmode="squash" multidevs="remap"><source dir="/"/><target dir="{{.RootTag}}"/><readonly/></filesystem>
    <filesystem accessmode="squash" multidevs="remap"><source dir="{{html .WorkDir}}"/><target dir="{{.WorkTag}}"/></filesystem>
    {{- end}}
    <serial type="file"><source path="{{.Dir}}/{{.Name}}.console" append="on"/></serial>
    <channel type="unix"><source mode="{{if .Portable}}connect{{else}}bind{{end}}" path="{{.Dir}}/{{.Name}}.agent"/><target type="virtio" name="agent"/></channel>
  </devices>
  <q:commandline>
    <q:arg value="-netdev"/>
    {{- if .Portable}}
    <q:arg value="stream,id=net,server=off,addr.type=unix,addr.path={{.Dir}}/switch"/>
    {{- else}}
    <q:arg value="dgram,id=net,local.type=unix,local.path={{.Dir}}/{{.Name}}.net,remote.type=unix,remote.path={{.Dir}}/{{.Peer}}.net"/>
    {{- end}}
    <q:arg value="-device"/>
    <q:arg value="virtio-net-pci,netdev=net,addr=0x1e,romfile=,mac=52:54:00:77:00:0{{.Number}}"/>
  </q:commandline>
</domain>`))

// Boot defines and starts two of vmtest's guests, joined by a cable, with no region.
func (d *Daemon) Boot(cfg vmtest.Config) (*vmtest.Cluster, []libvirt.Domain) {
	return BootOn(cfg, func() {}, d, d)
}

// BootOn defines a guest on each daemon, calls prepare, and starts them.
//
// With cfg.Portable there may be more than two, and they can be saved and restored,
// or migrated with their XML as it is. Their network and their commands carry on.
func BootOn(cfg vmtest.Config, prepare func(), homes ...*Daemon) (*vmtest.Cluster, []libvirt.Domain) {
	d, mib := homes[0], 1024
	cfg.Guests = len(homes)
	c, recipe, err := vmtest.Plan(d.t.Context(), cfg, d.Dir)
	testkit.Check(d.t, err)
	d.t.Cleanup(c.Close)
	if cfg.Portable {
		cables := testkit.Must(net.Listen("unix", d.Dir+"/switch"))
		d.t.Cleanup(func() { cables.Close() })
		go vmtest.Switch(cables)
		mib = 512 // all of which a migration must read
	}
	domains := make([]libvirt.Domain, len(homes))
	for i, g := range c.Guests {
		var xml strings.Builder
		testkit.Check(d.t, guestXML.Execute(&xml, struct {
			vmtest.Recipe
			Name, UUID, Peer, Dir string
			Number, MiB           int
			Portable              bool
		}{recipe, g.Name, g.UUID, c.Guests[(i+1)%2].Name, d.Dir, i + 1, mib, cfg.Portable}))
		domains[i] = testkit.Must(homes[i].DomainDefineXML(xml.String()))
	}
	prepare()
	var adoptions []func() error
	for i, g := range c.Guests {
		var line io.ReadWriteCloser
		agent := d.Dir + "/" + g.Name + ".agent"
		if cfg.Portable {
			line = vmtest.Follow(testkit.Must(net.Listen("unix", agent)))
		}
		testkit.Check(d.t, homes[i].DomainCreate(domains[i]))
		if !cfg.Portable {
			line = testkit.Must(net.Dial("unix", agent))
		}
		adoptions = append(adoptions, func() error {
			err := g.Adopt(d.t.Context(), line)
			if err != nil {
				d.t.Logf("%s", testkit.Must(os.ReadFile(d.Dir+"/"+g.Name+".console")))
			}
			return err
		})
	}
	testkit.Check(d.t, testkit.Together(adoptions...))
	return c, domains
}
