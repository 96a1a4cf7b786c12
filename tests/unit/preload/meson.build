executable(
  'unit-preload',
  'config_test.cpp',
  'failed_peers_test.cpp',
  dependencies: [test_dep, preload_logic_dep],
  kwargs: test_program,
)
