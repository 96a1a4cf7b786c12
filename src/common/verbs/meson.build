verbs_dep = declare_dependency(
  dependencies: [base_dep, ibverbs_dep, dependency('dl')],
  link_with: static_library('verbs', 'completions.cpp', 'iwarp_request.cpp', 'memory.cpp', 'muted_sends.cpp', 'objects.cpp', 'traits.cpp', 'transition.cpp', cpp_args: short_path_args, kwargs: internal_library),
)
