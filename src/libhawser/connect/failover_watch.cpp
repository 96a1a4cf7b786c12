#include "libhawser/connect/failover_watch.hpp"

#include "common/base/log.hpp"

namespace hawser::detail {

class InterfaceChanges {
public:
    explicit InterfaceChanges(Reactor& reactor) : watch_(reactor, [this] { on_readable(); }) {}

    base::Status open() {
        socket_ = HAWSER_TRY(kernel::open_link_news());
        return watch_.start(socket_.get());
    }

    List<FailoverWatch> watchers;

private:
    void on_readable() {
        if (!kernel::read_link_news(socket_.get())) {
            return;
        }
        watchers.for_each([](FailoverWatch& watcher) { watcher.on_change(); });
    }

    base::Fd socket_;
    Watch watch_;
};

namespace {

// A loop has one netlink socket, for as long as it has a listener to watch.
class LoopInterfaceChanges {
public:
    explicit LoopInterfaceChanges(Reactor& reactor) : reactor_(reactor) {}

    base::Result<std::shared_ptr<InterfaceChanges>> share() {
        std::shared_ptr<InterfaceChanges> shared = changes_.lock();
        if (!shared) {
            shared = std::make_shared<InterfaceChanges>(reactor_);
            HAWSER_TRY(shared->open());
            changes_ = shared;
        }
        return shared;
    }

private:
    Reactor& reactor_;
    std::weak_ptr<InterfaceChanges> changes_;
};

}  // namespace

FailoverWatch::FailoverWatch(Reactor& reactor, const CmId& listener, Callback<Result<>()> listen_again)
    : reactor_(reactor),
      listener_(listener),
      listen_again_(std::move(listen_again)),
      next_check_(reactor, [this] { check(); }) {}

void FailoverWatch::start() noexcept {
    if (listener_.get()->verbs == nullptr) {
        return;
    }
    address_ = listener_.local_address();
    if (const base::Result<bool> bonded = kernel::has_bond(); bonded && *bonded) {
        on_change();  // it may just have failed over
    }
    int error = ENOMEM;
    try {
        auto changes = reactor_.service<LoopInterfaceChanges>().share();
        error = changes.error();
        if (changes) {
            changes_ = *std::move(changes);
            changes_->watchers.push_back(*this);
            return;
        }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is logged below
    }
    HAWSER_LOG(info, "interfaces can't be watched (errno %d), so a listener follows only ADDR_CHANGE", error);
}

void FailoverWatch::stop() noexcept {
    address_ = {};
    next_check_.cancel();
    unlink();
    changes_.reset();
}

void FailoverWatch::on_change() noexcept {
    if (address_.empty()) {
        return;
    }
    checks_.start_series();
    next_check_.set(checks_.next().when());
}

void FailoverWatch::check() {
    const Result<> followed = or_out_of_memory(Step::listen, [this] { return follow_address(); });
    if (!followed && checks_.next_ends_series()) {
        HAWSER_LOG(error, "a listener can't follow its address, and will keep trying: %.*s",
                   static_cast<int>(followed.error().cause().size()), followed.error().cause().data());
    }
    checks_.note_check(followed.has_value());
    next_check_.set(checks_.next().when());
}

// The old id stays until the address is known to be elsewhere, so that it keeps the port meanwhile.
Result<> FailoverWatch::follow_address() {
    const Site site{Step::bind, address_};
    const CmId trial = HAWSER_CHECK(CmId::create(reactor_, RDMA_PS_TCP, *this, site));
    if (rdma_bind_addr(trial.get(), const_cast<sockaddr*>(address_.with_port(0).native())) != 0) {
        // Only the failure that is logged is worth a diagnosis.
        return checks_.next_ends_series() ? call_error(errno, site)
                                          : Error{static_cast<std::errc>(errno), Step::bind};
    }
    if (listener_ && listener_.get()->verbs == trial.get()->verbs &&
        listener_.get()->port_num == trial.get()->port_num) {
        return {};
    }
    return listen_again_();
}

}  // namespace hawser::detail
