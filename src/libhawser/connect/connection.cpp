#include <hawser/connection.hpp>

#include "libhawser/connect/connection_state.hpp"

namespace hawser {

Operation<Connection> connect(Loop& loop, std::string_view target, const Until& until,
                              const Options& options) {
    return detail::ConnectionState::connect(detail::Access::state(loop), target,
                                            detail::Access::settings(options), until);
}

Connection::Connection() noexcept = default;
Connection::Connection(std::shared_ptr<detail::ConnectionState> session) noexcept
    : state_(std::move(session)) {}
Connection::Connection(Connection&& other) noexcept = default;
Connection& Connection::operator=(Connection&& other) noexcept = default;
Connection::~Connection() = default;

bool Connection::is_open() const noexcept {
    return state_ && state_->is_open();
}

Address Connection::local_address() const noexcept {
    return state_ ? state_->endpoint().site(Step::wait).local : Address{};
}

Address Connection::peer_address() const noexcept {
    return state_ ? state_->endpoint().site(Step::wait).peer : Address{};
}

Bytes Connection::peer_data() const noexcept {
    return state_ ? state_->endpoint().peer_data() : Bytes{};
}

Result<Device> Connection::device() const noexcept {
    if (!state_) {
        return detail::missing_result(nullptr);
    }
    const std::shared_ptr<detail::Domain>& domain = state_->endpoint().domain();
    HAWSER_CHECK(domain->keep_open(local_address()));
    return detail::Access::make<Device>(domain);
}

Result<Memory> Connection::allocate(std::size_t size, RemoteAccess access) const noexcept {
    return HAWSER_CHECK(device()).allocate(size, access);
}

Clock::duration Connection::time_of(Step step) const noexcept {
    return state_ ? state_->endpoint().time_of(step) : Clock::duration{};
}

std::any& Connection::user_data() {
    if (!state_) {
        throw Exception{detail::missing_result(nullptr)};
    }
    return state_->user_data();
}

Operation<> Connection::accept(const Until& until) {
    return state_ ? state_->accept(until) : detail::on_empty_handle<void>();
}

Operation<> Connection::send(Slice from, const Until& until) {
    return state_ ? state_->transmit(Step::send, from, {}, until) : detail::on_empty_handle<void>();
}

Operation<std::size_t> Connection::receive(Slice into, const Until& until) {
    return state_ ? state_->receive(into, until) : detail::on_empty_handle<size_t>();
}

Operation<> Connection::read(Slice into, RemoteMemory from, const Until& until) {
    return state_ ? state_->transmit(Step::read, into, from, until) : detail::on_empty_handle<void>();
}

Operation<> Connection::write(Slice from, RemoteMemory to, const Until& until) {
    return state_ ? state_->transmit(Step::write, from, to, until) : detail::on_empty_handle<void>();
}

Operation<> Connection::closed(const Until& until) {
    return state_ ? state_->closed(until) : detail::on_empty_handle<void>();
}

Operation<> Connection::close(const Until& until) {
    return state_ ? state_->close(until) : detail::on_empty_handle<void>();
}

rdma_cm_id* Connection::native_id() const noexcept {
    return state_ ? state_->endpoint().id() : nullptr;
}

ibv_qp* Connection::native_qp() const noexcept {
    return state_ ? state_->endpoint().qp() : nullptr;
}

Operation<ibv_wc> Connection::next_completion(const Until& until) {
    return state_ ? state_->next_completion(until) : detail::on_empty_handle<ibv_wc>();
}

}  // namespace hawser
