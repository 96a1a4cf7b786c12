executable(
  'kernel-transport',
  'blocks_test.cpp',
  'link_test.cpp',
  'links.cpp',
  'messages_test.cpp',
  'stream_test.cpp',
  'traffic_test.cpp',
  dependencies: [test_dep, hawser_dep],
  kwargs: test_program,
)
