executable(
  'unit-link',
  'buffering_test.cpp',
  'closing_test.cpp',
  'frame_test.cpp',
  'ledger_test.cpp',
  'packets_test.cpp',
  'window_test.cpp',
  dependencies: [test_dep, hawser_internal_dep],
  kwargs: test_program,
)
