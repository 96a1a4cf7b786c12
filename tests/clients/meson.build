# Both are linked with the system's librdmacm, and get ours through LD_LIBRARY_PATH.
system_rdmacm_dep = dependency('librdmacm', include_type: 'system')
executable('observe-system-headers', 'observe.c', dependencies: [system_rdmacm_dep, ibverbs_dep])
executable(
  'observe-our-headers',
  'observe.c',
  include_directories: public_includes,
  dependencies: [system_rdmacm_dep, ibverbs_dep],
)

shared_module('close-last', 'close_last.c', dependencies: [system_rdmacm_dep, ibverbs_dep], gnu_symbol_visibility: 'default')
