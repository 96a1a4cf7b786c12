executable('hello_rdma_cm', 'hello_rdma_cm.c', dependencies: rdmacm_dep)
