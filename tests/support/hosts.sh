#!/bin/sh
# hosts.sh FOLDER COMMAND...
# Runs COMMAND on a private network with the hosts 10.7.0.2 and 10.7.0.3, each in namespaces of its own.
# Start it under `unshare --user --map-root-user --net --mount`. FOLDER/agent stands in for ssh.
set -eu
folder=$1
shift
PATH=$PATH:/usr/sbin:/sbin

mount -t tmpfs none /run
ip link set lo up
ip link add switch type bridge
ip address add 10.7.0.1/24 dev switch
ip link set switch up
for host in 2 3; do
    ip netns add 10.7.0.$host
    ip link add port$host type veth peer name eth0 netns 10.7.0.$host
    ip link set port$host master switch up
    ip -n 10.7.0.$host address add 10.7.0.$host/24 dev eth0
    ip -n 10.7.0.$host link set eth0 up
    ip -n 10.7.0.$host link set lo up
done

cat >"$folder/agent" <<'AGENT'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname host${host##*.}; $*"
AGENT
chmod +x "$folder/agent"
export PATH PRTE_MCA_plm_ssh_agent="$folder/agent"

trap 'for host in 2 3; do ip netns pids 10.7.0.$host | xargs -r kill -9 2>/dev/null || true; done' EXIT
trap 'exit 143' TERM
"$@"
