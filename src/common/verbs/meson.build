verbs_dep = declare_dependency(
  dependencies: [base_dep, ibverbs_dep, dependency('dl')],
  link_with: static_library('verbs', 'completions.cpp', 'iwarp_request.cpp', 'memory.cpp', 'objects.cpp', 'traits.cpp', 'transition.cpp', kwargs: internal_library),
)
