injector_dep = declare_dependency(
  sources: files('failing_allocator.cpp', 'failing_verbs.cpp', 'injector.cpp'),
  dependencies: [test_dep, dependency('dl')],
  link_args: '-rdynamic',
)

executable('faults-rdmacm', 'rdmacm_faults_test.cpp', dependencies: [injector_dep, rdmacm_dep], kwargs: test_program)
executable('faults-cxx', 'cxx_faults_test.cpp', dependencies: [injector_dep, hawser_dep], kwargs: test_program)
if ibumad_dep.found()
  executable('faults-ibcm', 'ibcm_faults_test.cpp', link_with: ibcm_rig, dependencies: [injector_dep, libibcm_dep], kwargs: test_program)
endif
executable('faults-rsocket', 'rsocket_faults_test.cpp', dependencies: [injector_dep, rdmacm_dep], kwargs: test_program)
executable('faults-link', 'link_faults_test.cpp', dependencies: [injector_dep, hawser_dep], kwargs: test_program)
executable('faults-mesh', 'mesh_faults_test.cpp', dependencies: [injector_dep, hawser_dep], kwargs: test_program)
