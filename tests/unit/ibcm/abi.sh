#!/bin/bash
# What libibcm exports, and that its headers stand alone in C99 and C++.
# shellcheck disable=SC2317  # check calls these functions
source tests/support/check.sh

exported() { nm -D --defined-only "$BUILD/src/libibcm/libibcm.so.1" | awk '$2 != "A" {print $3}' | sort; }

exports_the_api_and_nothing_else() {
  diff <(exported) <({
    printf 'ib_cm_%s@@IBCM_1.0\n' {get,ack}_event {open,close}_device {create,destroy,attr}_id listen notify \
      init_qp_attr send_{req,rep,rtu,dreq,drep,rej,mra,lap,apr,sidr_req,sidr_rep}
    printf 'ib_cm_%s@@IBCM_1.1\n' get_event_timed query_state event_state
  } | sort)
  [[ $(readelf -d "$BUILD/src/libibcm/libibcm.so.1") == *'soname: [libibcm.so.1]'* ]]
}

headers_stand_alone() {
  local header
  for header in cm cm_abi; do
    cc -std=c99 -pedantic -Wall -Wextra -Werror -Iinclude -fsyntax-only -x c - <<<"#include <infiniband/$header.h>"
    c++ -std=c++11 -pedantic -Wall -Wextra -Werror -Iinclude -fsyntax-only -x c++ - <<<"#include <infiniband/$header.h>"
  done
}

every_function_has_a_page() {
  local name
  for name in $(exported); do [ -s "man/ibcm/${name%%@*}.3" ] || { echo "no page for $name"; return 1; }; done
}

check exports_the_api_and_nothing_else exports_the_api_and_nothing_else
check headers_stand_alone headers_stand_alone
check every_function_has_a_page every_function_has_a_page
finish
