# It is preloaded into every program of a suite, shells too, so it brings no library with it.
shared_module(
  'card-shim',
  'shim/commands.cpp',
  'shim/model.cpp',
  'shim/work.cpp',
  include_directories: test_includes,
  dependencies: [ibverbs_dep.partial_dependency(includes: true, compile_args: true), threads_dep],
  link_args: ['-static-libstdc++', '-static-libgcc', '-Wl,--exclude-libs,ALL'],
  gnu_symbol_visibility: 'inlineshidden',
  override_options: ['b_sanitize=none', 'b_coverage=false'],
  implicit_include_directories: false,
)

executable('cards-rdmacm', 'model_test.cpp', 'rdmacm_test.cpp', dependencies: [test_dep, rdmacm_dep], kwargs: test_program)
executable('cards-rsocket', 'rsocket_test.cpp', link_with: rsocket_test_support, dependencies: [test_dep, rdmacm_dep], kwargs: test_program)
executable('cards-cxx', 'connection_test.cpp', dependencies: [test_dep, hawser_dep], kwargs: test_program)
executable('cards-link', 'link_test.cpp', link_with: link_fixtures, dependencies: [test_dep, hawser_dep], kwargs: test_program)
