cmake_dir = get_option('libdir') / 'cmake' / 'hawser'
foreach name : ['hawser-config.cmake', 'hawser-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'version': meson.project_version(),
      'pointer_size': cxx.sizeof('void*'),
      'cmake_dir': get_option('prefix') / cmake_dir,
      'libdir': get_option('prefix') / get_option('libdir'),
      'includedir': get_option('prefix') / get_option('includedir'),
      'rdmacm_libdir': get_option('prefix') / rdmacm_libdir,
      'rdmacm_includedir': get_option('prefix') / rdmacm_includedir,
    },
    install_dir: cmake_dir,
    install_tag: 'devel',
  )
endforeach
