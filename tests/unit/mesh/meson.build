executable(
  'unit-mesh',
  'node_list_test.cpp',
  'peer_test.cpp',
  'simulation_test.cpp',
  dependencies: [test_dep, hawser_internal_dep],
  kwargs: test_program,
)
