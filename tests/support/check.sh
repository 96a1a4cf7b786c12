# shellcheck shell=bash
# For suites written in shell. Source it, call `check` for each test, and end with `finish`.

failures=0

# check NAME COMMAND...: runs it in a subshell that stops at its first error. Its output is shown
# only if it fails.
check() {
  local name=$1 log status start=$SECONDS
  shift
  # shellcheck disable=SC2053  # it is a wildcard pattern
  [[ $name == ${TEST_FILTER:-*} ]] || return 0
  log=$(mktemp)
  (set -eo pipefail; "$@") >"$log" 2>&1
  status=$?
  case $status in
    0) echo "ok $name ($((SECONDS - start)) s)" ;;
    77) echo "skip $name: $(tail -n 1 "$log")" ;;
    *) echo "FAIL $name (status $status)"; tail -n 30 "$log" | sed 's/^/    /'; failures=$((failures + 1)) ;;
  esac
  rm -f "$log"
}

skip() { echo "$*"; exit 77; }

need_plain_preload() {
  [ -z "${TEST_SANITIZED:-}" ] || skip "an instrumented preload can't start in a program that has no sanitizer"
}

# fails COMMAND...: unlike `! COMMAND`, this stops a check when the command succeeds.
fails() { if "$@"; then echo "should have failed: $*"; return 1; fi; }

# eventually SECONDS COMMAND...: repeats it until it succeeds.
eventually() {
  local end=$((SECONDS + $1)) began=$SECONDS
  shift
  until "$@"; do
    [ $began -le $end ] || { echo "never came true: $*"; return 1; }  # one slow try is not the last
    sleep 0.1
    began=$SECONDS
  done
}

rdma_listening() { [[ $(rdma resource show cm_id) =~ LISTEN[^$'\n']*:$1[[:space:]] ]]; }

# Reads what an rping that failed has said. After its work, rping closes its channel under its own event thread,
# which may then exit with an error first. It does on rdma-core too, under
# `strace -f -e inject=write:delay_enter=300000 -e inject=exit_group:delay_enter=2000000`.
rping_lost_only_its_own_race() {
  local said error='rdma_get_cm_event: Bad file descriptor'
  said=$(cat)
  echo "$said"
  grep -qx "$error" <<<"$said" &&
    ! grep -qvxE "$error|(client|server) DISCONNECT EVENT\.\.\.|wait for RDMA_READ_ADV state 10" <<<"$said"
}

finish() { [ "$failures" = 0 ]; }
