rdmacm_test_programs = {
  'rdmacm-any': ['connect_test.cpp', 'misuse_test.cpp'],
  'rdmacm-roce': ['ib_transport_test.cpp', 'threads_test.cpp'],
  'rdmacm-root': ['acm_test.cpp', 'peer_test.cpp', 'network_test.cpp', 'hotplug_test.cpp'],
  'rdmacm-kernel-faults': ['kernel_faults_test.cpp'],
  'rdmacm-load': ['load_test.cpp'],
}
foreach name, sources : rdmacm_test_programs
  executable(name, sources, dependencies: [test_dep, rdmacm_dep], kwargs: test_program)
endforeach
