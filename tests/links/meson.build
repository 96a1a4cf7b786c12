link_fixtures = static_library(
  'link-fixtures',
  'links.cpp',
  'traffic.cpp',
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)

# These run on every carrier.
link_behaviour = static_library(
  'link-behaviour',
  'allocation_test.cpp',
  'blocks_test.cpp',
  'counters_test.cpp',
  'departure_test.cpp',
  'fairness_test.cpp',
  'fork_test.cpp',
  'group_test.cpp',
  'lanes_test.cpp',
  'link_test.cpp',
  'lost_peer_test.cpp',
  'mesh_peers_test.cpp',
  'mesh_test.cpp',
  'messages_test.cpp',
  'pages_test.cpp',
  'race_test.cpp',
  'rails_test.cpp',
  'revoke_test.cpp',
  'stream_test.cpp',
  'threads_test.cpp',
  'traffic_test.cpp',
  allocation_counter,
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
link_fixture_objects = link_fixtures.extract_all_objects(recursive: false)
executable('links', link_whole: link_behaviour, objects: link_fixture_objects, dependencies: [test_dep, hawser_dep])
executable(
  'links-memory',
  'memory_carrier.cpp',
  link_whole: link_behaviour,
  objects: link_fixture_objects,
  dependencies: [test_dep, hawser_internal_dep],
  kwargs: test_program,
)

foreach name, sources : {
  'tcp': ['tcp/failover_test.cpp', 'tcp/tcp_test.cpp'],
  'rdma': ['rdma/answer_test.cpp', 'rdma/choice_test.cpp', 'rdma/locked_memory_test.cpp', 'rdma/misbehaviour_test.cpp', 'rdma/sharing_test.cpp', 'rdma/spares_test.cpp', 'rdma/verbs_counts.cpp'],
  'root': ['rdma/completion_test.cpp', 'rdma/mesh_survival_test.cpp', 'rdma/network_test.cpp'],
  'load': ['rdma/load_test.cpp'],
}
  executable('links-' + name, sources, link_with: link_fixtures, dependencies: [test_dep, hawser_dep, rdmacm_dep], export_dynamic: true, kwargs: test_program)
endforeach

executable('round-trips', 'rdma/round_trips.cpp', dependencies: hawser_dep)
executable('page-writes', 'rdma/page_writes.cpp', dependencies: hawser_dep)
executable('lane-times', 'rdma/lane_times.cpp', dependencies: hawser_dep)
