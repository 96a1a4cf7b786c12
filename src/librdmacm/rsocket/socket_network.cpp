#include "librdmacm/rsocket/socket_network.hpp"

#include <fcntl.h>

#include <mutex>
#include <vector>

#include "common/base/threads/leave_to_parent.hpp"

namespace hawser::rsocket {
namespace {

using OpenNamespaces = std::vector<std::weak_ptr<const PrivateFd>>;

struct KnownNetworks {
    std::mutex mutex;
    OpenNamespaces* all = nullptr;  // never freed, since threads outlive exit()
};
KnownNetworks known_networks;

}  // namespace

base::Result<SocketNetwork> SocketNetwork::of_this_thread() {
    const std::lock_guard lock{known_networks.mutex};
    if (known_networks.all == nullptr) {
        known_networks.all = new OpenNamespaces;
    }
    OpenNamespaces& all = *known_networks.all;
    std::erase_if(all, [](const auto& known) { return known.expired(); });
    SocketNetwork network;
    for (const auto& known : all) {
        network.namespace_ = known.lock();
        if (network.namespace_ && base::is_in_network_namespace(network.namespace_->get()).value_or(false)) {
            return network;
        }
    }
    auto opened = PrivateFd::adopt(::open(base::own_network_namespace, O_RDONLY | O_CLOEXEC));
    if (opened.error() == EMFILE || opened.error() == ENFILE || opened.error() == ENOMEM) {
        return base::Errno{opened.error()};
    }
    if (!opened) {
        return SocketNetwork{};
    }
    network.namespace_ = std::make_shared<const PrivateFd>(*std::move(opened));
    all.emplace_back(network.namespace_);
    return network;
}

void SocketNetwork::forget_all_after_fork() {
    base::leave_to_parent(known_networks);
}

}  // namespace hawser::rsocket
