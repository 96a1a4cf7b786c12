install_subdir('rdma', install_dir: rdmacm_includedir)
install_headers('infiniband/ib.h', install_dir: rdmacm_includedir / 'infiniband')
install_headers('infiniband/cm.h', 'infiniband/cm_abi.h', subdir: 'infiniband')
install_subdir('hawser', install_dir: get_option('includedir'))
