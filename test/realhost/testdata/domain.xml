<domain type='kvm'>
  <name>{{.Name}}</name>
  <memory unit='MiB'>1024</memory>
  <vcpu cpuset='{{.Number}}'>1</vcpu>
  <os>
    <type arch='x86_64' machine='{{.Machine}}'>hvm</type>
    <kernel>/var/lib/libvirt/images/vmlinuz</kernel>
    <initrd>/var/lib/libvirt/images/initrd.img</initrd>
    <cmdline>{{.KernelArgs}} systemd.hostname={{.Name}}</cmdline>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <cpu mode='host-passthrough'/>
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/var/lib/libvirt/images/{{.Name}}.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <interface type='network'>
      <mac address='52:54:00:77:00:0{{.Number}}'/>
      <source network='guests'/>
      <model type='virtio'/>
      <rom enabled='no'/>
    </interface>
    <serial type='pty'>
      <log file='/var/log/libvirt/qemu/{{.Name}}-console.log'/>
    </serial>
  </devices>
</domain>
