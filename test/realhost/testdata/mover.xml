<!-- It has no disk to share. Its kernel waits for one for ever, and meanwhile lets devices be unplugged. -->
<domain type='kvm'>
  <name>mover</name>
  <memory unit='MiB'>256</memory>
  <vcpu cpuset='1'>1</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>/var/lib/libvirt/images/vmlinuz</kernel>
    <cmdline>root=/dev/vda rootwait console=ttyS0 no_timer_check nowatchdog cryptomgr.notests</cmdline>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <cpu mode='host-passthrough'/>
  <devices>
    <serial type='pty'>
      <log file='/var/log/libvirt/qemu/mover-console.log'/>
    </serial>
  </devices>
</domain>
