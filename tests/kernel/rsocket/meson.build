rsocket_test_support = static_library('rsocket-test-support', 'raw_peer.cpp', 'sockets.cpp', dependencies: test_dep, kwargs: test_program)

rsocket_test_programs = {
  'socket-behaviour': ['close_test.cpp', 'connect_test.cpp', 'data_test.cpp', 'poll_test.cpp', 'signal_test.cpp'],
  'rsocket-any': ['card_test.cpp', 'datagram_test.cpp', 'peer_test.cpp', 'process_test.cpp', 'rdma_test.cpp'],
  'rsocket-wire': ['counts_test.cpp', 'flood_test.cpp', 'wire_test.cpp'],
  'rsocket-network': ['acm_test.cpp', 'bond_test.cpp', 'namespace_test.cpp', 'neighbour_test.cpp'],
  'rsocket-load': ['load_test.cpp'],
  'rsocket-root': ['machine_test.cpp', 'probe_test.cpp'],
}
foreach name, sources : rsocket_test_programs
  executable(
    name,
    sources,
    dependencies: [test_dep, rdmacm_dep],
    link_with: rsocket_test_support,
    export_dynamic: true,  # some tests put a function of their own in front of libibverbs'
    kwargs: test_program,
  )
endforeach
