diagnose_dep = declare_dependency(
  dependencies: kernel_dep,
  link_with: static_library(
    'diagnose',
    'diagnose.cpp',
    'limits.cpp',
    'machine.cpp',
    'refusal.cpp',
    'survey.cpp',
    'topology.cpp',
    'way.cpp',
    'words.cpp',
    kwargs: internal_library,
  ),
)
