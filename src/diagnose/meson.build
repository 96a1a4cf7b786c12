diagnose_dep = declare_dependency(
  dependencies: kernel_dep,
  link_with: static_library(
    'diagnose',
    'diagnose.cpp',
    'machine.cpp',
    'refusal.cpp',
    'words.cpp',
    kwargs: internal_library,
  ),
)
