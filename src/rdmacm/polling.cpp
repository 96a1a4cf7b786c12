// Entry points for waiting on descriptors.
#include <rdma/rsocket.h>

#include "base/c_edge.hpp"

HAWSER_EXPORT int rpoll(pollfd* fds, nfds_t nfds, int timeout) {
    return ::poll(fds, nfds, timeout);
}
