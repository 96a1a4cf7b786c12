allocation_counter = files('allocation.cpp')
executable(
  'cxx-any',
  'connect_test.cpp',
  'datagram_test.cpp',
  'lifetime_test.cpp',
  'limits_test.cpp',
  'peer_death_test.cpp',
  'transfer_test.cpp',
  allocation_counter,
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
executable(
  'cxx-root',
  'completion_test.cpp',
  'failover_test.cpp',
  'network_test.cpp',
  'removal_test.cpp',
  dependencies: [test_dep, hawser_dep, rdmacm_dep],
  kwargs: test_program,
)
executable('c-server', 'c_server.c', dependencies: rdmacm_dep)
