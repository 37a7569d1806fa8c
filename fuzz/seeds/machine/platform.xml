<?xml version="1.0"?>
<platform version="4.1">
  <cluster id="c" prefix="n" suffix="" radical="0-15" speed="1Gf" core="2" bw="125MBps" lat="50us"
    topology="FAT_TREE" topo_parameters="2;4,4;1,2;1,2"/>
</platform>
