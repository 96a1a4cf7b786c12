#include "libhawser/connect/name_lookup.hpp"

#include <netdb.h>

#include <algorithm>
#include <mutex>
#include <string>

#include "common/base/threads/helper_threads.hpp"
#include "libhawser/address/host_port.hpp"
#include "libhawser/errors/errors.hpp"

namespace hawser::detail {

struct NameLookup::Query {
    ForkGuard fork_guard;
    std::string host;
    uint16_t port = 0;

    // Written by the helper thread before it raises the signal.
    std::vector<Address> addresses;
    int status = 0;
    int system_error = 0;

    std::mutex mutex;
    Signal* answered = nullptr;  // guarded by mutex; null once nobody wants the answer
};

namespace {

constexpr size_t most_addresses = 32;

struct LookupThreads : base::HelperThreads {
    explicit LookupThreads(Reactor& /*unused*/) : HelperThreads(16) {}
};

void ask_resolver(NameLookup::Query& query) {
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* list = nullptr;
    query.status = ::getaddrinfo(query.host.c_str(), nullptr, &hints, &list);
    query.system_error = errno;
    if (query.status != 0) {
        return;
    }
    std::vector<Address>& found = query.addresses;  // has room already
    for (const addrinfo* entry = list; entry != nullptr && found.size() < most_addresses;
         entry = entry->ai_next) {
        const Address address = Address{entry->ai_addr}.with_port(query.port);
        if (!address.empty() && std::find(found.begin(), found.end(), address) == found.end()) {
            found.push_back(address);
        }
    }
    ::freeaddrinfo(list);
    query.status = found.empty() ? EAI_NONAME : 0;
}

void answer_query(NameLookup::Query& query) {
    std::unique_lock lock{query.mutex};
    if (query.answered == nullptr) {
        return;
    }
    lock.unlock();
    ask_resolver(query);
    lock.lock();
    if (query.answered != nullptr) {
        query.answered->raise();
    }
}

}  // namespace

NameLookup::NameLookup(Reactor& reactor)
    : reactor_(reactor), numeric_(reactor, [this] { finish(); }), answered_(reactor, [this] { finish(); }) {}

NameLookup::~NameLookup() {
    if (query_ && !query_->fork_guard.inherited()) {
        const std::lock_guard lock{query_->mutex};
        query_->answered = nullptr;
    }
}

Result<> NameLookup::start(std::string_view text, Purpose purpose, Done done) {
    if (reactor_.inherited()) {
        return inherited_error(Step::look_up_name);
    }
    const HostPort parsed =
        HAWSER_CHECK(purpose == Purpose::connect ? parse_target(text) : parse_listen_address(text));
    done_ = std::move(done);
    query_ = std::make_shared<Query>();
    query_->host = parsed.host;
    query_->port = *parsed.port;
    if (parsed.host.empty()) {
        query_->addresses = {Address::parse("0.0.0.0")->with_port(query_->port),
                             Address::parse("::")->with_port(query_->port)};
    } else if (!parsed.numeric.empty()) {
        query_->addresses = {parsed.numeric};
    }
    if (!query_->addresses.empty()) {
        numeric_.schedule();
        return {};
    }
    query_->addresses.reserve(most_addresses);
    query_->answered = &answered_;
    const base::Status started =
        reactor_.service<LookupThreads>().submit([query = query_] { answer_query(*query); });
    if (!started) {
        return make_error(static_cast<std::errc>(started.error()), {Step::look_up_name},
                          "no thread could be started to look up the name",
                          "use a numeric address, or raise `ulimit -u`");
    }
    return {};
}

void NameLookup::finish() {
    Done done = std::move(done_);
    if (query_->status == 0) {
        done(std::move(query_->addresses));
    } else if (query_->status == EAI_SYSTEM) {
        done(call_error(query_->system_error, {Step::look_up_name}));
    } else {
        done(look_up_error(query_->status, query_->host));
    }
}

Error NameLookup::interruption(std::errc why) const noexcept {
    return why == std::errc::timed_out ? look_up_error(0, query_->host)
                                       : interruption_error(why, {Step::look_up_name});
}

}  // namespace hawser::detail
