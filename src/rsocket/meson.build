# The parts that do no I/O, for unit tests and fuzzing too.
rsocket_logic_dep = declare_dependency(
  dependencies: base_dep,
  link_with: static_library(
    'rsocket-logic',
    'address.cpp',
    'config.cpp',
    'datagram_wire.cpp',
    'protocol.cpp',
    'wire.cpp',
    kwargs: internal_library,
  ),
)

rsocket_dep = declare_dependency(
  dependencies: [rsocket_logic_dep, cm_dep, diagnose_dep],
  link_with: static_library(
    'rsocket',
    'completions.cpp',
    'connection.cpp',
    'connection_iomap.cpp',
    'datagram.cpp',
    'datagram_peers.cpp',
    'epoll_set.cpp',
    'link.cpp',
    'options.cpp',
    'poll.cpp',
    'private_fd.cpp',
    'process.cpp',
    'service.cpp',
    'sleep.cpp',
    'socket.cpp',
    'stream.cpp',
    'stream_close.cpp',
    'stream_connect.cpp',
    'stream_io.cpp',
    'stream_listen.cpp',
    'stream_options.cpp',
    'table.cpp',
    'ud_port.cpp',
    'waker.cpp',
    kwargs: internal_library,
  ),
)
