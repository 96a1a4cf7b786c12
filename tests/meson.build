# Tests are built for a quick compile: unoptimised, and several files at a time.
test_program = {
  'override_options': ['optimization=0', 'unity=on', 'unity_size=12'],
  'implicit_include_directories': false,
}

cmocka_dep = dependency('cmocka', include_type: 'system')
test_includes = [internal_includes, include_directories('.')]
test_dep = declare_dependency(
  include_directories: test_includes,
  dependencies: [cmocka_dep, threads_dep, ibverbs_dep],
  link_with: static_library(
    'test-support',
    'support/guest.cpp',
    'support/test.cpp',
    include_directories: test_includes,
    dependencies: cmocka_dep,
    kwargs: test_program,
  ),
)

subdir('unit')
subdir('kernel')
subdir('fuzz')
subdir('clients')
subdir('faults')
subdir('bench')

# What a cross build needs beside the unit tests.
alias_target('libraries', rdmacm, rspreload, libibcm, hawser)
