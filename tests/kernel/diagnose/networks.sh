# shellcheck shell=bash disable=SC2154,SC2034,SC2086  # `causes` sources this, and has the helpers and their variables
# Containers, stacked interfaces and hosts with several cards. Each set-up takes itself down again.

# pair A B: a veth pair that is up, and whose ends take each other's packets.
pair() {
  ip -batch - <<<"link add $1 type veth peer name $2"$'\n'"link set $1 up"$'\n'"link set $2 up"
  afterwards ip link delete "$1"
  takes_local_packets "$1" "$2"
}

takes_local_packets() { for link; do echo 1 >"/proc/sys/net/ipv4/conf/$link/accept_local"; done; }

soft_roce() {
  rdma link add "$1" type rxe netdev "$2"
  afterwards rdma link delete "$1"
}

container() {
  mkdir -p /run/netns
  ip netns add box
  afterwards ip netns delete box
  within=(ip netns exec box)
}

has_carrier() { [ "$(<"/sys/class/net/$1/operstate")" = up ]; }

has_gid() { grep -qs "$2" "/sys/class/infiniband/$1"/ports/1/gids/{?,1?}; }

# doctor_passes [ARGUMENT...]: leaves what it said in $said.
doctor_passes() {
  said=$("${within[@]}" timeout 60 "$hawser" doctor "$@") || { echo "$said"; return 1; }
  echo "$said"
}

bond_with_the_device_on_standby() {
  pair member0 far0
  pair member1 far1
  ip -batch - <<<$'link add bond7 type bond mode active-backup\nlink set member0 down\nlink set member1 down
    link set member0 master bond7\nlink set member1 master bond7\nlink set bond7 up
    address add 203.0.113.65/26 dev bond7'
  afterwards ip link delete bond7
  eventually 10 has_carrier bond7
  soft_roce rxe7 member1
  local cause='203.0.113.65 on bond7 is not in the GID table of port 1 of rxe7.* standby member'
  c_says "$cause" listen 203.0.113.65 7000
  doctor_says "$cause" 'active member'
  soft_roce rxe8 member0
  eventually 10 has_gid rxe8 cb00:7141
  doctor_says '203.0.113.65 is on the bond bond7, and rxe8 receives only' 'netdev bond7'
}

bridge_above_the_device() {
  pair port0 far0
  ip -batch - <<<$'link add bridge7 type bridge\nlink set port0 master bridge7\nlink set bridge7 up
    address add 203.0.113.129/26 dev bridge7\naddress add 203.0.113.130/26 dev far0'
  afterwards ip link delete bridge7
  eventually 10 has_carrier bridge7
  takes_local_packets bridge7
  ip neigh add 203.0.113.130 lladdr "$(</sys/class/net/far0/address)" dev bridge7
  ip neigh add 203.0.113.129 lladdr "$(</sys/class/net/bridge7/address)" dev far0
  soft_roce rxe7 port0
  soft_roce rxe8 far0
  eventually 10 has_gid rxe7 cb00:7181
  local cause='203.0.113.129 is on the bridge bridge7, and rxe7 receives only what arrives on port0'
  doctor_says "peer +$cause" 'type rxe netdev bridge7' --from 203.0.113.129 203.0.113.130:7000 --timeout 1
  # The advice is good: the peer's refusal now arrives.
  rdma link delete rxe7
  rdma link add rxe7 type rxe netdev bridge7
  doctor_says 'nobody is listening' 'start the server' --from 203.0.113.129 203.0.113.130:7000
}

vlan_and_macvlan_above_the_device() {
  ip -batch - <<<$'link add vlan7 link veth0 type vlan id 7\naddress add 203.0.113.1/26 dev vlan7\nlink set vlan7 up
    link add mac7 link veth0 type macvlan\naddress add 203.0.113.65/26 dev mac7\nlink set mac7 up'
  afterwards ip link delete vlan7
  afterwards ip link delete mac7
  eventually 10 has_gid rxe0 cb00:7141
  doctor_passes
  grep -E '^ok +rxe0/1 .* 203.0.113.1(,|$)' <<<"$said"
  grep -E '^note +rxe0/1 +203.0.113.65 is on the macvlan mac7' <<<"$said"
  fails grep '^ok.*203.0.113.65' <<<"$said"
}

address_beyond_a_gap_in_the_gid_table() {
  pair card0 far0
  soft_roce rxe7 card0
  printf 'address add 203.0.113.%d/32 dev card0\n' {1..12} | ip -batch -
  eventually 10 has_gid rxe7 cb00:710c
  printf 'address delete 203.0.113.%d/32 dev card0\n' {1..11} | ip -batch -
  doctor_passes
  grep -E '^ok +rxe7/1 +active, RoCE, 203.0.113.12$' <<<"$said"
}

container_interface_with_the_name_of_the_hosts() {
  container
  ip link add outer0 type veth peer name veth0 netns box
  afterwards ip link delete outer0
  ip link set outer0 up
  ip -n box -batch - <<<$'address add 198.51.100.2/24 dev veth0\nlink set veth0 up'
  c_says '198.51.100.2 is on veth0, which has no RDMA device.*network namespace.*--network host' listen 198.51.100.2 7000
  doctor_says 'port 1 of rxe0 has no IP address in this network namespace' '--network host'
}

container_with_an_ipvlan() {
  pair card0 far0
  soft_roce rxe7 card0
  ip address add 203.0.113.1/24 dev card0
  container
  ip link add inner0 link card0 netns box type ipvlan
  afterwards ip -n box link delete inner0
  ip -n box -batch - <<<$'address add 203.0.113.40/24 dev inner0\nlink set inner0 up
    neigh add 203.0.113.41 lladdr 02:00:00:00:00:41 dev inner0'
  eventually 10 has_gid rxe7 cb00:7128
  "${within[@]}" "$c_program" listen 203.0.113.40 7000
  local cause='port 1 of rxe7 carries nothing here: Soft-RoCE has its UDP socket in another network namespace'
  doctor_says "peer +$cause" '--network host' 203.0.113.41:7000
  says "$cause" "$hawser" ping 203.0.113.41:7000
  # Those two have left the device working. A program's request stalls it, and the host's doctor sees that.
  "$hawser" doctor
  says "$cause" "$cxx_program" connect 203.0.113.41:7000 1
  within=()
  doctor_says 'peer +port 1 of rxe7 can make no connections' 'rdma link delete rxe7' 203.0.113.1:7000 --timeout 1
}

# The kernel changes the mode only while no other namespace exists.
container_without_shared_devices() {
  eventually 20 rdma system set netns exclusive
  afterwards eventually 20 rdma system set netns shared
  container
  doctor_says 'this network namespace has no RDMA device' 'rdma dev set DEVICE netns'
  within=(nsenter --net=/run/netns/box)  # with the host's sysfs, which lists the devices
  c_says 'this network namespace has no RDMA device' listen $here 7000
}

cgroup_limits() {
  local group=/run/cgroup/outer
  mkdir -p /run/cgroup
  mount -t cgroup2 none /run/cgroup
  echo +rdma >/run/cgroup/cgroup.subtree_control
  mkdir -p $group/inner
  within=(bash -ec "echo \$\$ >$group/inner/cgroup.procs; exec \"\$@\"" -)
  echo 'rxe0 hca_object=2' >$group/rdma.max
  local cause='the rdma cgroup limits verbs objects on rxe0 to 2' fix="rxe0 hca_object=max.*$group/rdma.max"
  c_says "rdma_create_qp .*$cause.*$fix" connect $here 7000
  says "$cause.*$fix" "$cxx_program" connect $here:7000 $patience
  doctor_says "$cause" "$fix"
  echo 'rxe0 hca_handle=0 hca_object=max' >$group/rdma.max
  c_says 'the rdma cgroup limits open contexts on rxe0 to 0' listen $here 7000
  doctor_says 'the rdma cgroup limits open contexts on rxe0 to 0' 'rxe0 hca_handle=max'
  echo 'rxe0 hca_handle=1 hca_object=100' >$group/rdma.max
  doctor_passes
}

device_file_of_another_device() {
  behind_mounts 'mount --bind /dev/null /dev/infiniband/rdma_cm'
  doctor_says '/dev/infiniband/rdma_cm has the number of another device' 'restart a container'
}

device_files_on_a_nodev_mount() {
  behind_mounts 'mount --bind -o nodev /dev/infiniband /dev/infiniband'
  c_says 'not permitted to open /dev/infiniband/rdma_cm, though its mode allows it.*nodev' listen $here 7000
}

only_link_local_addresses() {
  afterwards restore_addresses
  ip -batch - <<<$'address flush dev veth0 scope global\naddress flush dev veth1 scope global
    address add fe80::5/64 dev veth0 nodad'
  afterwards ip address delete fe80::5/64 dev veth0
  eventually 10 has_gid rxe0 fe80:0000:0000:0000:0000:0000:0000:0005
  serve accept 7010 ::
  doctor_passes '[fe80::5%veth0]:7010'
  grep -E '^note +rxe0/1 .*only link-local addresses: .*fe80::5%veth0' <<<"$said"
  grep 'accepted a connection' <<<"$said"
  c_says 'fe80::5 is link-local, and names no interface.*fe80::5%INTERFACE' listen fe80::5 7000
}

restore_addresses() {
  local end
  for end in 1 2; do
    ip address add 192.0.2.$end/24 dev veth$((end - 1))
    ip address add 2001:db8::$end/64 dev veth$((end - 1)) nodad
    ip neigh replace 192.0.2.$((3 - end)) lladdr "$(<"/sys/class/net/veth$((2 - end))/address")" dev veth$((end - 1))
  done
}

tentative_and_duplicate_addresses() {
  sysctl -q net.ipv6.conf.veth0.{accept_dad=1,dad_transmits=100}
  afterwards sysctl -q net.ipv6.conf.veth0.{accept_dad=0,dad_transmits=1}
  ip address add 2001:db8::77/64 dev veth0
  afterwards ip address delete 2001:db8::77/64 dev veth0
  c_says '2001:db8::77 on veth0 is tentative.*nodad' listen 2001:db8::77 7000
  says '2001:db8::77 on veth0 is tentative' "$cxx_program" listen '[2001:db8::77]:7000'
  ip address add 2001:db8::77/64 dev veth1 nodad
  afterwards ip address delete 2001:db8::77/64 dev veth1
  eventually 10 detection_has_failed
  doctor_passes
  grep -E '^note +rxe0/1 +2001:db8::77 on veth0 is unusable: IPv6 found another' <<<"$said"
}

detection_has_failed() { [ -n "$(ip address show dev veth0 dadfailed)" ]; }

addresses_of_the_wrong_form() {
  c_says '::ffff:192.0.2.1 is an IPv4 address in IPv6 form' listen ::ffff:192.0.2.1 7000
  within=(env "FROM=$here")
  c_says "$here and 2001:db8::1 are of different families" connect 2001:db8::1 7000
}

no_free_port() {
  local range
  range=$(</proc/sys/net/ipv4/ip_local_port_range)
  afterwards sysctl -q "net.ipv4.ip_local_port_range=$range"
  serve ignore 7011 0.0.0.0
  echo '7011 7011' >/proc/sys/net/ipv4/ip_local_port_range
  c_says 'every local port is taken.*ip_local_port_range' listen $here 0
}

# The kernel rejects this with the reason that a program would give.
listener_on_another_address() {
  ip address add 192.0.2.9/24 dev veth0
  afterwards ip address delete 192.0.2.9/24 dev veth0
  eventually 10 has_gid rxe0 c000:0209
  serve accept 7012
  c_says 'rejected by the program at 192.0.2.9:7012, or by its kernel.*listens on this very address' connect 192.0.2.9 7012
}

silent_router() {
  ip route add 198.51.100.0/24 via 192.0.2.254 dev veth0
  afterwards ip route delete 198.51.100.0/24
  c_says 'the router 192.0.2.254 does not answer, on the way to 198.51.100.7.*ping 192.0.2.254' connect 198.51.100.7 7000
  within=(env FROM=192.0.2.2)
  c_says 'no route to 198.51.100.7 leaves by veth1, which has the local address 192.0.2.2' connect 198.51.100.7 7000
}

route_with_a_foreign_source() {
  ip -batch - <<<$'address add 203.0.113.9/32 dev lo\nroute add 198.51.100.7 dev veth0 src 203.0.113.9
    neigh add 198.51.100.7 lladdr 02:00:00:00:00:07 dev veth0'
  afterwards ip address delete 203.0.113.9/32 dev lo
  c_says 'leaves by veth0, but its source address is not on that interface' connect 198.51.100.7 7000
}

two_cards_on_one_subnet() {
  doctor_passes
  grep -A1 -E '^note +network +veth1 is on the subnet of 192.0.2.1 and may answer ARP' <<<"$said" | grep arp_ignore=1
  afterwards sysctl -q net.ipv4.conf.all.arp_ignore=0 net.ipv4.conf.all.rp_filter=0
  sysctl net.ipv4.conf.all.arp_ignore=1
  doctor_passes
  fails grep ARP <<<"$said"
  sysctl net.ipv4.conf.all.rp_filter=1
  ip -batch - <<<$'route add 192.0.2.60 dev veth0\nneigh add 192.0.2.60 lladdr 02:00:00:00:00:60 dev veth1'
  afterwards ip route delete 192.0.2.60
  doctor_says 'rp_filter is strict on veth1, .* leaves by veth0' 'ip rule' --from 192.0.2.2 192.0.2.60:7000 --timeout 1
}

# The queue makes the loss silent, as a switch's is. A bare veth refuses the packet, which can lock 6.1 up.
mtus_that_differ() {
  afterwards tc qdisc delete dev veth0 root
  tc qdisc add dev veth0 root pfifo
  afterwards ip link set veth0 mtu 1500
  ip link set veth0 mtu 9000
  "$hawser" ping -l 192.0.2.2:7013 &
  afterwards stop $!
  eventually 30 rdma_listening 7013
  doctor_passes --from $here 192.0.2.2:7013
  grep -A1 -E '^note +peer +.*MTU gives packets of 4096 bytes' <<<"$said" | grep 'ping -M do -s 4160 192.0.2.2'
  says 'smaller MTU than this end' "$hawser" ping --timeout 3 -c 1 -s 4096 --from $here 192.0.2.2:7013
}

mtu_too_small() {
  pair card0 far0
  soft_roce rxe7 card0
  ip -batch - <<<$'link set card0 mtu 300\naddress add 203.0.113.1/24 dev card0'
  eventually 10 has_gid rxe7 cb00:7101
  c_says 'the MTU of card0 is 300, too small for RoCE' connect 203.0.113.1 7000
}

# tcp_server PORT COMMAND: a plain TCP server, whose COMMAND talks to each client.
tcp_server() {
  socat "TCP4-LISTEN:$1,bind=$here,reuseaddr,fork" "SYSTEM:$2" 2>/dev/null &
  afterwards stop $!
  eventually 30 grep -q ":$(printf %04X "$1") 00000000:0000 0A" /proc/net/tcp
}

# Soft iWARP's kernel driver crashes on these answers, which fails the whole suite.
tools_aimed_at_tcp_servers() {
  local port tool
  tcp_server 7020 'echo this is a plain TCP greeting line; sleep 5'
  tcp_server 7021 'head -c 20 >/dev/null; echo HTTP/1.1 400 Bad Request; sleep 5'
  for port in 7020 7021; do
    doctor_says "$here:$port is a TCP server that does not speak iWARP" 'ss -tlnp' $here:$port
    for tool in ping cat bench; do
      says "$here:$port is a TCP server that does not speak iWARP" "$hawser" $tool $here:$port
    done
  done
  tcp_server 7022 'sleep 5'
  doctor_says 'does not answer the connection request, though TCP connects' 'check the port' $here:7022 --timeout 1
}
