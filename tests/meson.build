# Tests are built for a quick compile: unoptimised, without debugging information, and several files at a time.
test_program = {
  'override_options': ['optimization=0', 'debug=false', 'unity=on', 'unity_size=12'],
  'implicit_include_directories': false,
}

# Ends a test at once if the code reads an enum that is out of range. It needs no run-time library.
trap_on_bad_enums = get_option('b_sanitize') == 'none' ? ['-fsanitize=enum', '-fsanitize-undefined-trap-on-error'] : []

cmocka_dep = dependency('cmocka', include_type: 'system')
test_includes = [internal_includes, include_directories('.')]
test_dep = declare_dependency(
  include_directories: test_includes,
  dependencies: [cmocka_dep, threads_dep, ibverbs_dep],
  link_with: static_library(
    'test-support',
    'support/guest.cpp',
    'support/sanitizer.cpp',
    'support/test.cpp',
    include_directories: test_includes,
    dependencies: cmocka_dep,
    kwargs: test_program,
  ),
)

subdir('unit')
subdir('kernel')
subdir('links')
subdir('c')
if have_command
  subdir('status')
endif
subdir('cards')
subdir('fuzz')
subdir('clients')
subdir('hosts')
subdir('faults')
subdir('bench')
subdir('python')

# What a cross build needs beside the unit tests.
alias_target('libraries', rdmacm, rspreload, libibcm, hawser)
