# Unit tests build these too, over a scripted device.
ibcm_sources = files(
  'api_messages.cpp',
  'api_objects.cpp',
  'open_device.cpp',
  'command_path.cpp',
  'ucm_event.cpp',
  'service_link.cpp',
)

libibcm_map = meson.project_source_root() / 'abi' / 'libibcm.map'
libibcm = shared_library(
  'ibcm',
  ibcm_sources,
  include_directories: internal_includes,
  implicit_include_directories: false,
  gnu_symbol_visibility: 'inlineshidden',
  dependencies: kernel_dep,
  link_args: c_library_link_args + ['-Wl,--version-script=' + libibcm_map],
  link_depends: libibcm_map,
  version: '1.1.0',
  install: true,
)
libibcm_dep = declare_dependency(
  include_directories: public_includes,
  dependencies: ibverbs_dep,
  link_with: libibcm,
  version: '1.1.0',
)
meson.override_dependency('libibcm', libibcm_dep)

pkgconfig.generate(
  name: 'libibcm',
  description: 'The InfiniBand communication manager, message by message',
  version: '1.1.0',
  libraries: pkgconfig_libdir + ['-libcm'],
  requires: 'libibverbs',
)
