# Another project's build. The tests copy the sources in from examples/.
cmake_minimum_required(VERSION 3.13)
project(consumer C CXX)

find_package(hawser 0.1 REQUIRED)
add_executable(hello_client hello_client.cpp)
target_link_libraries(hello_client PRIVATE hawser::hawser)

add_executable(hello_rdma_cm hello_rdma_cm.c)
target_link_libraries(hello_rdma_cm PRIVATE hawser::rdmacm)

add_executable(hello_ibcm connect.c common.c)
target_link_libraries(hello_ibcm PRIVATE hawser::ibcm)

install(TARGETS hello_client hello_rdma_cm hello_ibcm)
