base_dep = declare_dependency(
  include_directories: internal_includes,
  dependencies: threads_dep,
  link_with: static_library(
    'base',
    'cancellation.cpp',
    'event_count.cpp',
    'fd.cpp',
    'helper_threads.cpp',
    'log.cpp',
    'text.cpp',
    kwargs: internal_library,
  ),
)
