# shellcheck shell=bash
# For the suites that run Debian's unmodified programs under the preload, as root in the guest.
#
# $mode says who has the preload: both, server, client, none, or require (both, the rsocket way).
# shellcheck source=tests/support/check.sh
. tests/support/check.sh

here=$PWD/tests/clients host=192.0.2.1 port=7600 mode=both
blob=${SCRATCH:?this runs in the guest}/www/blob
library=$(realpath -e "$BUILD/src/preload/librspreload.so") || exit 2
export HAWSER_LOG=info

# preloaded_check NAME FUNCTION ARGUMENT...: a check in a folder of its own. Afterwards its programs are
# stopped, and the ends of their logs shown.
preloaded_check() {
  port=$((port + 3))
  check "$1" with_clean_up "${@:2}"
}

with_clean_up() {
  cd "$(mktemp -d)"
  chmod 755 .
  trap clean_up EXIT
  "$@"
}

clean_up() {
  local job log
  for job in $(jobs -rp); do kill "$job" || true; done
  wait
  for log in *.log; do [ ! -s "$log" ] || tail -v -n 8 "$log"; done
  [ ! -e verdict ] || cat verdict
}

needs() { command -v "$1" >/dev/null || skip "$1 is missing; Debian has it in $2"; }  # PROGRAM PACKAGE

make_blob() { [ -e "$blob" ] || { mkdir -p "${blob%/*}" && head -c 20M /dev/urandom >"$blob"; }; }

rdma_packets() { echo "$(</sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts)"; }
tcp_accepts() { awk '/^Tcp: [0-9]/ {print $7}' /proc/net/snmp; }
tcp_bytes() { echo "$(</sys/class/net/lo/statistics/tx_bytes)"; }  # Soft-RoCE bypasses lo
tcp_listening() { [ -n "$(ss -Hltn "sport = :$1")" ]; }
logged() { [ "$(grep -c "$2" server.log)" -ge "$1" ]; }  # TIMES PATTERN

prefix_for() {  # server|client: sets $prefix
  prefix=(timeout -k 5 $((150 * ${TEST_SLOWDOWN:-1})) env)
  [ "$mode" != require ] || prefix+=(HAWSER_PRELOAD=require HAWSER_PRELOAD_TIMEOUT=20000)
  case $mode in both | require | "$1") prefix+=("LD_PRELOAD=$library") ;; esac
}

server() {  # COMMAND...: its output goes to the file 'received'
  prefix_for server
  "${prefix[@]}" "$@" </dev/null >received 2>server.log &
  if [[ $mode = require && -z ${RDMAV_FORK_SAFE:-} ]]; then
    eventually 60 rdma_listening $port
  else
    eventually 60 tcp_listening $port
  fi
}

client() {
  prefix_for client
  "${prefix[@]}" "$@" 2>>client.log
}

start_nginx() {  # WORKERS
  cat >nginx.conf <<CONF
daemon off; worker_processes $1; pid $PWD/nginx.pid; error_log stderr notice; events {}
env HAWSER_LOG;
http {
  access_log off; sendfile on; keepalive_requests 1000000;
  client_body_temp_path $PWD/t; proxy_temp_path $PWD/t; fastcgi_temp_path $PWD/t;
  uwsgi_temp_path $PWD/t; scgi_temp_path $PWD/t;
  server { listen $host:$port; root ${blob%/*}; location /pid { return 200 "\$pid"; } }
}
CONF
  server nginx -e stderr -p "$PWD" -c "$PWD/nginx.conf"
  eventually 30 logged "$1" 'start worker process [0-9]'
}

ask_nginx() { client /usr/bin/python3 -IS "$here/ask_nginx.py" $host $port "$@"; }

start_redis() {  # OPTION...
  server redis-server --bind $host --port $port --save '' --protected-mode no --logfile /dev/fd/2 "$@"
}
