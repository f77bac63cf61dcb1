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
{{if .Portable}}
    <serial type="file"><source path="/dev/shm/{{.Name}}.console"/></serial>
    <channel type="unix"><source mode="connect" path="{{.Dir}}/{{.Name}}.agent"/><target type="virtio" name="agent"/></channel>
{{else}}
    <filesystem accessmode="squash" multidevs="remap"><source dir="/"/><target dir="{{.RootTag}}"/><readonly/></filesystem>
    <filesystem accessmode="squash" multidevs="remap"><source dir="{{html .WorkDir}}"/><target dir="{{.WorkTag}}"/></filesystem>
    {{- end}}
    <serial type="file"><source path="{{.Dir}}/{{.Name}}.console" append="on"/></serial>
    <channel type="unix"><source mode="{{if .Portable}}connect{{else}}bind{{end}}" path="{{.Dir}}/{{.Name}}.agent"/><target type="virtio" name="agent"/></channel>
{{end}}
  </devices>
  <q:commandline>
    <q:arg value="-netdev"/>
    {{- if .Portable}}
    <q:arg value="stream,id=net,server=off,addr.type=unix,addr.path={{.Dir}}/switch"/>
    {{- else}}
{{if .Portable}}
    <q:arg value="stream,id=net,server=off,addr.type=unix,addr.path={{.Dir}}/switch"/>
{{else}}
    <q:arg value="dgram,id=net,local.type=unix,local.path={{.Dir}}/{{.Name}}.net,remote.type=unix,remote.path={{.Dir}}/{{.Peer}}.net"/>
{{end}}
    {{- end}}
    <q:arg value="-device"/>
    <q:arg value="virtio-net-pci,netdev=net,addr=0x1e,romfile=,mac=52:54:00:77:00:0{{.Number}}"/>
  </q:commandline>
</domain>`))

// define defines the ith of a cluster's guests. Its sockets go into dir.
func (d *Daemon) define(c *vmtest.Cluster, i int, recipe vmtest.Recipe, dir string, portable bool) libvirt.Domain {
	g, mib := c.Guests[i], 1024
	if portable {
		mib = 512 // all of which a migration must read
	}
	var xml strings.Builder
	testkit.Check(d.t, guestXML.Execute(&xml, struct {
		vmtest.Recipe
		Name, UUID, Peer, Dir string
		Number, MiB           int
		Portable              bool
	}{recipe, g.Name, g.UUID, c.Guests[(i+1)%2].Name, dir, i + 1, mib, portable}))
	return testkit.Must(d.DomainDefineXML(xml.String()))
}

func (d *Daemon) adoption(g *vmtest.Guest, line io.ReadWriteCloser, console string) func() error {
	return func() error {
		err := g.Adopt(d.t.Context(), line)
		if err != nil {
			d.t.Logf("%s", testkit.Must(os.ReadFile(console)))
		}
		return err
	}
}

// Boot defines and starts two of vmtest's guests, joined by a cable, with no region.
func (d *Daemon) Boot(cfg vmtest.Config) (*vmtest.Cluster, [2]libvirt.Domain) {
	cfg.Guests = 2
	c, recipe, err := vmtest.Plan(d.t.Context(), cfg, d.Dir)
	testkit.Check(d.t, err)
	d.t.Cleanup(c.Close)
	var domains [2]libvirt.Domain
	var adoptions []func() error
	for i, g := range c.Guests {
		domains[i] = d.define(c, i, recipe, d.Dir, false)
		testkit.Check(d.t, d.DomainCreate(domains[i]))
		line := testkit.Must(net.Dial("unix", d.Dir+"/"+g.Name+".agent"))
		adoptions = append(adoptions, d.adoption(g, line, d.Dir+"/"+g.Name+".console"))
	}
	testkit.Check(d.t, testkit.Together(adoptions...))
	return c, domains
}

// BootPortable defines a guest that can migrate on each of the daemons of
// StartHost, which may repeat, then calls prepare, and then starts them. They are
// on one network wherever they go.
func BootPortable(cfg vmtest.Config, prepare func(), homes ...*Daemon) (*vmtest.Cluster, []libvirt.Domain) {
	t, dir := homes[0].t, homes[0].Dir
	cfg.Guests = len(homes)
	c, recipe, err := vmtest.Plan(t.Context(), cfg, dir)
	testkit.Check(t, err)
	t.Cleanup(c.Close)
	listen := func(name string) net.Listener {
		l := testkit.Must(net.Listen("unix", dir+"/"+name))
		t.Cleanup(func() { l.Close() })
		return l
	}
	go vmtest.Switch(listen("switch"))
	var domains []libvirt.Domain
	for i, d := range homes {
		domains = append(domains, d.define(c, i, recipe, dir, true))
	}
	prepare()
	var adoptions []func() error
	for i, g := range c.Guests {
		adoptions = append(adoptions, homes[i].adoption(g, vmtest.Follow(listen(g.Name+".agent")), homes[i].Path(g.Name+".console")))
		testkit.Check(t, homes[i].DomainCreate(domains[i]))
	}
	testkit.Check(t, testkit.Together(adoptions...))
	return c, domains
}
