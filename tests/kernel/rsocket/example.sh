#!/bin/bash
# Runs the rsocket example.
# shellcheck source=tests/support/check.sh
. tests/support/check.sh
echo=("$BUILD/examples/echo_rsocket" "${TEST_ADDRESS_A:-192.0.2.1}" 7490)

echoes() {
  timeout 60 "${echo[@]}" &
  server=$!
  trap 'kill "$server"' EXIT
  eventually 30 rdma_listening 7490
  [ "$("${echo[@]}" 'hold fast')" = 'hold fast' ]
}

check example.echoes echoes
finish
