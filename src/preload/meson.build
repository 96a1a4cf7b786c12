# The parts that do no I/O, which unit tests and the fuzzer link too.
preload_logic_dep = declare_dependency(
  dependencies: [base_dep, diagnose_dep],
  link_with: static_library('preload-logic', 'address.cpp', 'config.cpp', 'failed_peers.cpp', kwargs: internal_library),
)

preload_dir = rdmacm_libdir / 'rsocket'
rspreload = shared_module(
  'rspreload',
  'acceptor.cpp',
  'connector.cpp',
  'epoll_set.cpp',
  'fork_mode.cpp',
  'keeper.cpp',
  'libc.cpp',
  'listener.cpp',
  'lock.cpp',
  'options.cpp',
  'process.cpp',
  'records.cpp',
  'route.cpp',
  'settings.cpp',
  'socket.cpp',
  'waiting.cpp',
  'calls/data.cpp',
  'calls/descriptors.cpp',
  'calls/lifetime.cpp',
  'calls/polling.cpp',
  'calls/properties.cpp',
  'calls/sockets.cpp',
  'calls/stdio.cpp',
  implicit_include_directories: false,
  dependencies: [preload_logic_dep, rdmacm_dep, cxx.find_library('dl', required: false)],
  gnu_symbol_visibility: 'inlineshidden',
  # Bound at load, since lazy binding is not safe on a signal handler's small stack.
  link_args: c_library_link_args + ['-Wl,-z,now', '-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  install: true,
  install_dir: preload_dir,
  install_rpath: '$ORIGIN/..',
)

foreach link : ['librspreload.so.1', 'librspreload.so.1.0.0']
  install_symlink(link, pointing_to: 'librspreload.so', install_dir: preload_dir)
endforeach
