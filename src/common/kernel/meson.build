kernel_dep = declare_dependency(
  dependencies: [base_dep, ibverbs_dep, netlink_dep],
  link_with: static_library(
    'kernel',
    'bonds.cpp',
    'chardev.cpp',
    'command.cpp',
    'rdma_cm_node.cpp',
    'uverbs_objects.cpp',
    'ucm_device.cpp',
    'inventory.cpp',
    'rdma_cgroup.cpp',
    'rdma_netlink.cpp',
    'network.cpp',
    kwargs: internal_library,
  ),
)
