#include <hawser/listener.hpp>

#include "libhawser/connect/connection_state.hpp"

namespace hawser {
namespace {

Error used_request_error() {
    return detail::make_error(std::errc::invalid_argument, {Step::accept},
                              "the request has been answered already");
}

}  // namespace

Request::Request(std::unique_ptr<detail::Endpoint> endpoint) noexcept
    : reactor_(endpoint->reactor()), endpoint_(std::move(endpoint)) {}
Request::Request(Request&& other) noexcept = default;
Request& Request::operator=(Request&& other) noexcept = default;
Request::~Request() = default;

Address Request::local_address() const noexcept {
    return endpoint_ ? endpoint_->site(Step::accept).local : Address{};
}

Address Request::peer_address() const noexcept {
    return endpoint_ ? endpoint_->site(Step::accept).peer : Address{};
}

Bytes Request::peer_data() const noexcept {
    return endpoint_ ? endpoint_->peer_data() : Bytes{};
}

Operation<Connection> Request::accept(const Until& until, const Options& options) {
    if (!reactor_) {
        return detail::on_empty_handle<Connection>();
    }
    auto session = endpoint_ ? detail::ConnectionState::prepare(endpoint_, detail::Access::settings(options))
                             : used_request_error();
    return session ? (*session)->accept_and_hand_over(until)
                   : detail::ready<Connection>(*reactor_, session.error());
}

Result<Connection> Request::prepare(const Options& options) noexcept {
    if (!endpoint_) {
        return used_request_error();
    }
    return detail::Access::make<Connection>(
        HAWSER_CHECK(detail::ConnectionState::prepare(endpoint_, detail::Access::settings(options))));
}

Result<> Request::reject(Bytes data) noexcept {
    if (!endpoint_) {
        return used_request_error();
    }
    HAWSER_CHECK(endpoint_->reject(data));
    endpoint_.reset();
    return {};
}

}  // namespace hawser
