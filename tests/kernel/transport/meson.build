link_fixtures = static_library(
  'link-fixtures',
  'links.cpp',
  'traffic.cpp',
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
executable(
  'kernel-transport',
  'blocks_test.cpp',
  'cost_test.cpp',
  'fork_test.cpp',
  'link_test.cpp',
  'lost_peer_test.cpp',
  'messages_test.cpp',
  'misbehaviour_test.cpp',
  'race_test.cpp',
  'stream_test.cpp',
  'traffic_test.cpp',
  allocation_counter,
  link_with: link_fixtures,
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
executable(
  'kernel-transport-root',
  'completion_test.cpp',
  'network_test.cpp',
  link_with: link_fixtures,
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
executable(
  'kernel-transport-load',
  'load_test.cpp',
  link_with: link_fixtures,
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
