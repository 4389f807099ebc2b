<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds-large-images.xml with UDP restricted to loopback. Use it with ROS_LOCALHOST_ONLY=1:
     ROS 2 Humble adds its own loopback transport to those of a profile, and removes none. -->
<dds xmlns="http://www.eprosima.com">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>large_shm</transport_id>
        <type>SHM</type>
        <!-- 64 MiB of /dev/shm per process. The default, 512 KiB, is a fifth of one 720p frame. -->
        <segment_size>67108864</segment_size>
        <!-- Frames still travel as 64 kB fragments (UDP's limit): 1080p is about 96 of them. -->
        <port_queue_capacity>2048</port_queue_capacity>
      </transport_descriptor>
      <transport_descriptor>
        <transport_id>large_udp</transport_id>
        <type>UDPv4</type>
        <!-- Linux caps these at net.core.wmem_max and net.core.rmem_max. -->
        <sendBufferSize>16777216</sendBufferSize>
        <receiveBufferSize>16777216</receiveBufferSize>
        <interfaceWhiteList>
          <address>127.0.0.1</address>
        </interfaceWhiteList>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="large_images" is_default_profile="true">
      <rtps>
        <userTransports>
          <transport_id>large_shm</transport_id>
          <transport_id>large_udp</transport_id>
        </userTransports>
        <useBuiltinTransports>false</useBuiltinTransports>
      </rtps>
    </participant>
  </profiles>
</dds>
