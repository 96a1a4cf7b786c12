#!/bin/bash
# Runs the mesh's example.
# shellcheck source=tests/support/check.sh
. tests/support/check.sh
hello=$BUILD/examples/mesh_hello host=${TEST_ADDRESS_A:-192.0.2.1} scratch=$(mktemp -d)

three_nodes_greet_each_other() {
  local node pids=()
  printf '\xef\xbb\xbf# three nodes\r\n\r\n %s:7480\r\n%s:7481 # two\r\n%s:7482' "$host" "$host" "$host" >"$scratch/nodes"
  for node in 1 2 0; do
    timeout 90 "$hello" "$scratch/nodes" $node >"$scratch/$node" &
    pids+=($!)
  done
  for node in "${pids[@]}"; do wait "$node"; done
  for node in 0 1 2; do echo "node $node says hello from $host:748$node"; done >"$scratch/expected"
  for node in 0 1 2; do sort "$scratch/$node" | diff - "$scratch/expected"; done
}

a_bad_node_file_is_explained() {
  printf '%s:7480\n\n%s\n' "$host" "$host" >"$scratch/bad"
  fails "$hello" "$scratch/bad" 0 2>"$scratch/error"
  grep 'bad: line 3: .* has no port. Fix: ' "$scratch/error"
}

for name in three_nodes_greet_each_other a_bad_node_file_is_explained; do
  check "$name" "$name"
done
finish
