verbs_dep = declare_dependency(
  dependencies: [base_dep, ibverbs_dep],
  link_with: static_library('verbs', 'transition.cpp', kwargs: internal_library),
)
