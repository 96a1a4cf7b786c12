executable(
  'unit-ibcmd',
  'broker_test.cpp',
  'machine_test.cpp',
  'message_test.cpp',
  'paths_test.cpp',
  'sender_test.cpp',
  'simulation_test.cpp',
  dependencies: [test_dep, ibcmd_logic_dep],
  kwargs: test_program,
)

executable(
  'unit-ibcm',
  'device_test.cpp',
  'scripted_device.cpp',
  'service_link_test.cpp',
  link_with: static_library(
    'ibcm-trapping',
    ibcm_sources,
    cpp_args: trap_on_bad_enums,
    dependencies: kernel_dep,
    kwargs: test_program,
  ),
  link_args: ['-Wl,--wrap=open,--wrap=open64,--wrap=write'],
  dependencies: [test_dep, kernel_dep],
  kwargs: test_program,
)
