#!/bin/bash
# libibcm and hawser-ibcmd on Soft-RoCE. Starts in a bare guest, since the standard class is free
# only until ib_cm loads: first both devices get our CM, and then rxe1 gets the kernel's.
# shellcheck disable=SC2317  # check calls these functions
source tests/support/check.sh
ibcmd=$BUILD/src/ibcmd/hawser-ibcmd examples=$BUILD/examples/ibcm programs=$BUILD/tests/kernel/ibcm

add_devices() {
  modprobe -a crc32_generic rdma_rxe ib_umad &&
    rdma link add rxe0 type rxe netdev veth0 &&
    rdma link add rxe1 type rxe netdev veth1 &&
    ip neigh add 192.0.2.2 lladdr "$(</sys/class/net/veth1/address)" dev veth0 &&
    ip neigh add 192.0.2.1 lladdr "$(</sys/class/net/veth0/address)" dev veth1
}

stop_jobs() {
  local job
  for job in $(jobs -rp); do kill "$job"; done
  wait
}

start_service() {  # DEVICE [OPTION...]
  : >"$SCRATCH/$1.out"
  "$ibcmd" --device "$@" >"$SCRATCH/$1.out" &
  trap stop_jobs EXIT
  eventually 20 grep -qx ready "$SCRATCH/$1.out"
}

run_pair() {  # EXAMPLE
  : >"$SCRATCH/server"
  tests/vm/as-user timeout 40 "$examples/$1" rxe0 >"$SCRATCH/server" &
  local server=$!
  eventually 20 grep -qx listening "$SCRATCH/server"
  tests/vm/as-user timeout 40 "$examples/$1" rxe1 192.0.2.2 192.0.2.1 >"$SCRATCH/client"
  wait $server
}

examples_work() {  # [OPTION...]
  start_service rxe0 "$@"
  start_service rxe1 "$@"
  run_pair ibcm-connect
  diff "$SCRATCH/server" <(printf '%s\n' listening 'received: hello from the client' disconnected)
  diff "$SCRATCH/client" <(printf '%s\n' 'received: hello from the server' disconnected)
  run_pair ibcm-sidr
  grep -x 'received: hello by datagram' "$SCRATCH/server"
}

refuses() {  # STATUS TEXT COMMAND...
  local status=0 said
  said=$(timeout 20 "${@:3}" 2>&1) || status=$?
  echo "$said"
  [[ $status == "$1" && $said == *$2* && $said != ready* ]]
}

says_why_it_cannot_start() {
  refuses 2 '--device is required' "$ibcmd"
  refuses 2 'unknown option --colour' "$ibcmd" --colour
  refuses 1 'no RDMA device mlx9; this host has rxe' "$ibcmd" --device mlx9
  refuses 1 "can't create /run/hawser-ibcmd" tests/vm/as-user "$ibcmd" --device rxe0
  refuses 1 'as root' env HAWSER_IBCMD_DIR="$SCRATCH/own" tests/vm/as-user "$ibcmd" --device rxe0
  refuses 1 'at least' prlimit --nofile=50 "$ibcmd" --device rxe0
  start_service rxe0
  refuses 1 'already serves rxe0' "$ibcmd" --device rxe0 --private-class
}

tells_systemd_when_ready() {
  socat -u "UNIX-RECV:$SCRATCH/notify" "OPEN:$SCRATCH/notified,creat" &
  eventually 20 test -S "$SCRATCH/notify"
  NOTIFY_SOCKET=$SCRATCH/notify start_service rxe0
  eventually 20 grep -qx READY=1 "$SCRATCH/notified"
}

# The kernel's CM skips a device whose class is taken when it loads.
give_rxe1_to_the_kernel() (
  start_service rxe0 && modprobe rdma_ucm
)

survives_removal_of_the_device() {
  start_service rxe0
  local service=$! status=0
  timeout 20 rdma link delete rxe0
  wait $service || status=$?
  [ $status = 1 ]
  [ ! -e /run/hawser-ibcmd/rxe0.sock ]
  rdma link add rxe0 type rxe netdev veth0
  examples_work --private-class
}

add_devices || exit
check examples.standard_class examples_work
check command.says_why_it_cannot_start says_why_it_cannot_start
check command.tells_systemd_when_ready tells_systemd_when_ready
"$programs/kernel-ibcm" || failures=$((failures + 1))

give_rxe1_to_the_kernel || exit
"$programs/kernel-ibcm-interop" || failures=$((failures + 1))
check command.gives_both_ways_out refuses 1 'before the ib_cm module loads, or pass --private-class' \
  "$ibcmd" --device rxe1
check examples.private_class examples_work --private-class
check command.exits_when_the_device_is_removed survives_removal_of_the_device
finish
