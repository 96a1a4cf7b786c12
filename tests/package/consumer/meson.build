# Another project's build. The tests copy the sources in from examples/, and write subprojects/hawser.wrap.
project('consumer', 'c', 'cpp', default_options: ['cpp_std=c++20'])

executable('hello_client', 'hello_client.cpp', dependencies: dependency('hawser'))
executable('hello_rdma_cm', 'hello_rdma_cm.c', dependencies: dependency('hawser-rdmacm'))
executable('hello_ibcm', 'connect.c', 'common.c', dependencies: dependency('libibcm'))
