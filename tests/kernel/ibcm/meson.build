if not ibumad_dep.found()
  subdir_done()
endif

ibcm_rig = static_library('ibcm-rig', 'rig.cpp', dependencies: [test_dep, libibcm_dep], kwargs: test_program)
executable(
  'kernel-ibcm',
  'events_test.cpp',
  'faults_test.cpp',
  'messages_test.cpp',
  'service_test.cpp',
  link_with: ibcm_rig,
  dependencies: [test_dep, libibcm_dep, base_dep, ibumad_dep],
  kwargs: test_program,
)
executable(
  'kernel-ibcm-interop',
  'interop_test.cpp',
  link_with: ibcm_rig,
  dependencies: [test_dep, libibcm_dep],
  kwargs: test_program,
)
