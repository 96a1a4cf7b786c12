# The part that does no I/O, which the unit tests and fuzz targets drive.
ibcmd_logic_dep = declare_dependency(
  dependencies: [base_dep, ibverbs_dep],
  link_with: static_library(
    'ibcmd-logic',
    'protocol/adapter.cpp',
    'broker.cpp',
    'broker_commands.cpp',
    'protocol/listeners.cpp',
    'protocol/state_machine.cpp',
    'protocol/machine_commands.cpp',
    'protocol/machine_messages.cpp',
    'protocol/machine_requests.cpp',
    'protocol/message.cpp',
    'protocol/qp_attributes.cpp',
    'sender.cpp',
    kwargs: internal_library,
    build_by_default: false,
  ),
)

ibumad_dep = dependency('libibumad', include_type: 'system', required: programs)
if ibumad_dep.found()
  hawser_ibcmd = executable(
    'hawser-ibcmd',
    'client_socket.cpp',
    'mad_port.cpp',
    'main.cpp',
    'server.cpp',
    'verbs_device.cpp',
    dependencies: [ibcmd_logic_dep, ibumad_dep],
    implicit_include_directories: false,
    install: true,
  )
  configure_file(
    input: 'hawser-ibcmd@.service.in',
    output: 'hawser-ibcmd@.service',
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib' / 'systemd' / 'system',
  )
endif
