<config><pool handle="a">
  <execution provider="coaster" jobmanager="local:pbs" url="none"/><filesystem provider="local"/>
  <profile namespace="globus" key="maxTime">3600</profile>
  <profile namespace="karajan" key="jobThrottle">0.5</profile>
  <workdirectory>/tmp/{env.USER}</workdirectory>
</pool></config>
