executable(
  'unit-transport',
  'frame_test.cpp',
  'ledger_test.cpp',
  'window_test.cpp',
  dependencies: [test_dep, hawser_internal_dep],
  kwargs: test_program,
)
