# shellcheck shell=bash
# For the suites that direct the two guests of tests/vm/hosts, or the real hosts of tests/real/run. With the
# argument 'quick', a suite leaves out what it marks as slow.
# shellcheck source=tests/support/check.sh
. tests/support/check.sh

selection=${1:-all}
slow() { [ "$selection" = quick ] || "$@"; }
in_guests() { [ "$HOSTS" = real ] || "$@"; }
patience=$((40 * ${TEST_SLOWDOWN:-1}))  # seconds, for what has no promised time

other() { if [ "$1" = a ]; then echo b; else echo a; fi; }

address() {  # HOST [CABLE]
  local networks=(192.0.2 198.51.100)
  local -A numbers=([a]=1 [b]=2)
  local real=TEST_HOST_${1^}
  echo "${!real:-${networks[${2:-0}]}.${numbers[$1]}}"
}

# Prints the first of ten ports that no test has used since the hosts booted.
fresh_ports() {
  echo >>"$SHARED/ports"
  echo $((9000 + 10 * $(wc -l <"$SHARED/ports")))
}

# hosts_check NAME FUNCTION ARGUMENT...: a check that has $work, a folder which the guests share. Afterwards
# its programs are killed, the ends of their logs shown, and the cables mended.
hosts_check() { check "$1" with_clean_up "${@:2}"; }

with_clean_up() {
  work=$(mktemp -d) && chmod 777 "$work"
  trap clean_up EXIT
  "$@"
}

# One line for each host, which tells a program that is stuck from one that has died.
show_threads() {
  local host
  for host in a b; do
    echo "threads on $host: $(timeout 10 on "root@$host" 'ps -L --ppid 2 --deselect -o pid=,comm=,wchan:32=' 2>&1 |
      tr -s ' ' | sort -n | uniq | paste -sd ,)"
  done
}

clean_up() {
  local status=$? job log
  [[ $status == 0 || $status == 77 ]] || in_guests show_threads >"$work/threads"
  for job in $(jobs -rp); do kill "$job" || true; done
  wait
  in_guests cable 0 mend && in_guests cable 1 mend
  for log in "$work"/*.log; do
    [ ! -e "$log" ] || awk -v name="${log##*/}" '$2 != "round" && $2 != "listening" && !/ended cleanly/ {
      print name ": " $0 }' "$log" | tail -n 12
  done
  [ ! -e "$work/threads" ] || cat "$work/threads"
  [ ! -e "$work/verdict" ] || cat "$work/verdict"
}

start() {  # NAME HOST COMMAND: in the background, with its output in $work/NAME.log
  : >"$work/$1.log"
  on "$2" "$3" &>"$work/$1.log" &
}

says() {  # NAME PATTERN [SECONDS]
  eventually "${3:-$patience}" grep -qE "$2" "$work/$1.log" >"$work/verdict"
}

listens() { on "$1" ". tests/support/check.sh; eventually $patience rdma_listening $2"; }  # HOST PORT
