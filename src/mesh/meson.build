mesh_sources = files(
  'core.cpp',
  'core_requests.cpp',
  'format.cpp',
  'link_wire.cpp',
  'mesh.cpp',
  'node_list.cpp',
  'peer.cpp',
  'session.cpp',
)
