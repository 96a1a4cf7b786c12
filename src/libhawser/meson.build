hawser_needs = [base_dep, verbs_dep, diagnose_dep, rdmacm_dep]
hawser_parts = []
foreach name, sources : {'cxx': cxx_sources, 'transport': transport_sources, 'mesh': mesh_sources}
  if sources.length() > 0
    hawser_parts += static_library(name, sources, kwargs: internal_library)
  endif
endforeach

hawser_run_path = needs_run_path ? '$ORIGIN' : ''
if private_layout
  hawser_run_path = '$ORIGIN/hawser'
endif

# A RUNPATH, unlike an RPATH, lets LD_LIBRARY_PATH choose another librdmacm. Helper threads may
# outlive a dlclose(), so the code stays mapped.
hawser_version_script = meson.project_source_root() / 'abi' / 'libhawser.map'
hawser = shared_library(
  'hawser',
  link_whole: hawser_parts,
  dependencies: hawser_needs,
  link_args: [
    '-Wl,--enable-new-dtags',
    '-Wl,-z,nodelete',
    '-Wl,-Bsymbolic-functions',
    '-Wl,--version-script=' + hawser_version_script,
  ],
  link_depends: hawser_version_script,
  version: meson.project_version(),
  install: true,
  install_rpath: hawser_run_path,
)

hawser_dep = declare_dependency(
  link_with: hawser,
  include_directories: public_includes,
  dependencies: [ibverbs_dep, threads_dep],
)
meson.override_dependency('hawser', hawser_dep)

# For tests of what the library does not export.
hawser_internal_dep = declare_dependency(link_with: hawser_parts, dependencies: hawser_needs)

pkgconfig.generate(
  name: 'hawser',
  description: 'RDMA connections, streams, messages and block transfer for C++20',
  libraries: pkgconfig_libdir + ['-lhawser', '-pthread'],
  requires: 'libibverbs',
)
