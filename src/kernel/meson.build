kernel_dep = declare_dependency(
  dependencies: [base_dep, ibverbs_dep, netlink_dep],
  link_with: static_library(
    'kernel',
    'command.cpp',
    'rdma_cm_node.cpp',
    'uverbs_objects.cpp',
    'ucm_device.cpp',
    'inventory.cpp',
    'management_qp.cpp',
    'network.cpp',
    kwargs: internal_library,
  ),
)
