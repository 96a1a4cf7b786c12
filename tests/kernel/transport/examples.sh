#!/bin/bash
# Runs the examples of streams, messages and blocks.
# shellcheck source=tests/support/check.sh
. tests/support/check.sh
examples=$BUILD/examples host=${TEST_ADDRESS_A:-192.0.2.1} out=$(mktemp)

stream_example() {
  timeout 60 "$examples/stream" serve "$host:7481" &
  eventually 30 rdma_listening 7481
  [ "$("$examples/stream" "$host:7481" ahoy)" = $'the motto is hold fast\n4 bytes arrived' ]
  wait $!
}

messages_example() {
  timeout 60 "$examples/messages" serve "$host:7482" 2>"$out" &
  trap 'kill $!' EXIT
  eventually 30 rdma_listening 7482
  [ "$("$examples/messages" "$host:7482" ahoy)" = $'echo: ahoy\necho: ahoy' ]
  eventually 30 grep -x 'a client left' "$out"
}

blocks_example() {
  local receiver left
  timeout 60 "$examples/blocks" receive "$host:7483" >"$out" &
  receiver=$!
  eventually 30 rdma_listening 7483
  "$examples/blocks" left "$host:7483" &
  left=$!
  "$examples/blocks" right "$host:7483"
  wait $left
  wait $receiver
  cat "$out"
  [ "$(grep -cxE 'header: (left|right)' "$out")" = 2 ]
  [ "$(grep -cx '262144 bytes, 131072 from the left' "$out")" = 5 ]
  [ "$(tail -n 1 "$out")" = '131072 bytes, 65536 from the left' ]
}

for name in stream_example messages_example blocks_example; do
  check "$name" "$name"
done
finish
