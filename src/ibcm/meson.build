# Static first, so that the unit tests can put a scripted device behind it.
ibcm_objects = static_library(
  'ibcm-objects',
  'api_messages.cpp',
  'api_objects.cpp',
  'device.cpp',
  'endpoint.cpp',
  'event.cpp',
  'service_link.cpp',
  kwargs: internal_library,
)

libibcm_map = meson.project_source_root() / 'abi' / 'libibcm.map'
libibcm = shared_library(
  'ibcm',
  objects: ibcm_objects.extract_all_objects(recursive: false),
  dependencies: kernel_dep,
  link_args: c_library_link_args + ['-Wl,--version-script=' + libibcm_map],
  link_depends: libibcm_map,
  link_language: 'cpp',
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
