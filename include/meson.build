install_subdir('rdma', install_dir: rdmacm_includedir)
install_headers('infiniband/ib.h', install_dir: rdmacm_includedir / 'infiniband')
