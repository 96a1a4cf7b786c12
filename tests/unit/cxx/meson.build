executable(
  'unit-cxx',
  'address_test.cpp',
  'bonds_test.cpp',
  'loop_test.cpp',
  'reactor_test.cpp',
  'routing_header_test.cpp',
  'several_test.cpp',
  'verbs_test.cpp',
  'wait_queue_test.cpp',
  dependencies: [test_dep, hawser_internal_dep],
  kwargs: test_program,
)
