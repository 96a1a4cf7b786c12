scripted_link_args = []
foreach call : ['open64', 'write', 'writev', 'socket', 'nl_connect']
  scripted_link_args += '-Wl,--wrap=' + call
endforeach

executable(
  'unit-cm',
  'enums_test.cpp',
  'scripted_kernel.cpp',
  'scripted_test.cpp',
  'scripted_verbs.cpp',
  rdmacm_sources,
  dependencies: [test_dep, cm_dep, diagnose_dep],
  cpp_args: trap_on_bad_enums,
  link_args: scripted_link_args,
  kwargs: test_program,
)
