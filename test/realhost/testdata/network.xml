<network>
  <name>guests</name>
  <ip address='192.168.77.1' prefix='24'>
    <dhcp>
      <host mac='52:54:00:77:00:01' ip='192.168.77.11'/>
      <host mac='52:54:00:77:00:02' ip='192.168.77.12'/>
    </dhcp>
  </ip>
</network>
