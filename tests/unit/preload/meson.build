preload_simulation_dep = declare_dependency(
  dependencies: preload_moving_dep,
  link_with: static_library(
    'preload-simulation',
    'simulation.cpp',
    include_directories: test_includes,
    implicit_include_directories: false,
  ),
)

executable(
  'unit-preload',
  'config_test.cpp',
  'holders_test.cpp',
  'moving_test.cpp',
  'simulation_test.cpp',
  '../../../src/preload/holders.cpp',
  dependencies: [test_dep, preload_settings_dep, preload_simulation_dep],
  kwargs: test_program,
)
