#!/bin/bash
# Runs the examples of the connection API, and checks what libhawser exports and loads.
# shellcheck source=tests/support/check.sh
. tests/support/check.sh
examples=$BUILD/examples host=${TEST_ADDRESS_A:-192.0.2.1} out=$(mktemp)
system_libraries=$(pkg-config --variable=libdir librdmacm)

hello_pair() {
  timeout 30 "$examples/hello_server" ":7471" >"$out" &
  eventually 20 rdma_listening 7471
  [ "$("$examples/hello_client" "$host:7471")" = 'the server says welcome' ]
  wait $!
  [ "$(cat "$out")" = 'the client says hello' ]
  [ "$(cat examples/hello_{client,server}.cpp | wc -l)" -le 40 ]
  fails "$examples/hello_client" "$host:7471" 2>"$out"
  grep 'nobody is listening.*Fix: ' "$out"
}

# echoes SERVER PORT STATUS: the status is the server's after SIGTERM.
echoes() {
  local status=0
  "$examples/$1" "$host:$2" 2>"$out" &
  trap 'kill $! 2>/dev/null || true' EXIT
  eventually 20 rdma_listening "$2"
  [ "$("$examples/echo_client" "$host:$2" one two '')" = $'echo: one\necho: two\necho: ' ]
  [ "$("$examples/echo_client" "$host:$2" again)" = 'echo: again' ]
  kill $!
  wait $! || status=$?
  cat "$out"
  [[ $status == "$3" && ! -s $out ]]
  "$examples/echo_client" "$host:$2" nobody || status=$?
  [ "$status" = 3 ]
}

coroutine_server() { echoes echo_coroutines 7472 143; }
libuv_server() { echoes echo_libuv 7474 0; }

datagrams() {
  [ "$HAWSER_FABRIC" != iwarp ] || skip 'iWARP has no datagrams'
  [ "$("$examples/echo_datagrams" "$host:7475" "${TEST_ADDRESS_B:-192.0.2.2}:0")" = $'echo: to one\nheard: to all' ]
}

plain_c_server_on_the_systems_library() {
  LD_LIBRARY_PATH=$system_libraries timeout 30 "$BUILD/tests/kernel/cxx/c-server" "$host" 7473 >"$out" &
  eventually 20 rdma_listening 7473
  [ "$("$examples/hello_client" "$host:7473")" = 'the server says plain C' ]
  wait $!
  [ "$(cat "$out")" = hello ]
}

library_path_chooses_the_librdmacm() {
  ldd "$examples/hello_client" | grep "librdmacm.*=> $BUILD/"
  LD_LIBRARY_PATH=$system_libraries ldd "$BUILD/tests/kernel/cxx/cxx-any" | grep "librdmacm.*=> $system_libraries"
}

only_the_public_api_is_exported() {
  nm -D --defined-only -C "$BUILD/src/libhawser/libhawser.so" | cut -d' ' -f3- >"$out"
  grep '^hawser::connect(' "$out"
  fails grep -E '^(std|hawser::(base|diagnose|kernel|verbs))::' "$out"
  nm -D --undefined-only "$BUILD/src/libhawser/libhawser.so" >"$out"
  fails grep -E 'RDMACM_(1\.[4-9]|PRIVATE)|ibv_get_async_event' "$out"
}

for name in hello_pair coroutine_server libuv_server datagrams plain_c_server_on_the_systems_library \
  library_path_chooses_the_librdmacm only_the_public_api_is_exported; do
  check "$name" "$name"
done
finish
