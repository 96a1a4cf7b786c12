#include <hawser/mesh.hpp>

#include "libhawser/mesh/core.hpp"

namespace hawser {

MeshOptions::MeshOptions() noexcept = default;
MeshOptions::MeshOptions(MeshOptions&& other) noexcept = default;
MeshOptions::~MeshOptions() = default;

MeshOptions::MeshOptions(const MeshOptions& other)
    : state_(other.state_ ? std::make_unique<detail::MeshSettings>(*other.state_) : nullptr) {}

MeshOptions& MeshOptions::operator=(MeshOptions other) noexcept {
    state_ = std::move(other.state_);
    return *this;
}

detail::MeshSettings& MeshOptions::settings() {
    if (!state_) {
        state_ = std::make_unique<detail::MeshSettings>();
    }
    return *state_;
}

MeshOptions& MeshOptions::link(const LinkOptions& options) {
    settings().link = detail::Access::settings(options);
    return *this;
}

MeshOptions& MeshOptions::queue_size(std::size_t bytes) {
    settings().queue_size = bytes;
    return *this;
}

MeshOptions& MeshOptions::redial_interval(std::chrono::milliseconds time) {
    settings().redial_interval = time;
    return *this;
}

MeshOptions& MeshOptions::connect_time(std::chrono::milliseconds time) {
    settings().connect_time = time;
    return *this;
}

MeshOptions& MeshOptions::listen_address(std::string_view address) {
    settings().listen_address = address;
    return *this;
}

Mesh::Mesh() noexcept = default;
Mesh::Mesh(Mesh&& other) noexcept = default;
Mesh::Mesh(std::shared_ptr<detail::MeshCore> core) noexcept : state_(std::move(core)) {}

Mesh& Mesh::operator=(Mesh&& other) noexcept {
    if (this != &other) {
        const Mesh old{std::exchange(state_, std::move(other.state_))};
    }
    return *this;
}

Mesh::~Mesh() {
    if (state_) {
        state_->drop();
    }
}

Operation<Mesh> Mesh::join(Loop& loop, const NodeList& nodes, NodeId self, const Until& until,
                           const MeshOptions& options) {
    using Made = Result<std::shared_ptr<detail::MeshCore>>;
    return detail::start_handle<Mesh>(loop, Step::listen, until,
                                      [&](const std::shared_ptr<detail::Reactor>& reactor) -> Made {
                                          auto core = std::make_shared<detail::MeshCore>(reactor, options);
                                          HAWSER_CHECK(core->start(nodes, self));
                                          return core;
                                      });
}

NodeId Mesh::self() const noexcept {
    return state_ ? state_->terms().self : 0;
}

NodeId Mesh::size() const noexcept {
    return state_ ? state_->size() : 0;
}

std::size_t Mesh::max_message() const noexcept {
    return state_ ? state_->terms().bounds.max_message : 0;
}

Result<> Mesh::status(NodeId node) const noexcept {
    return state_ ? state_->status(node) : detail::empty_handle_error(Step::wait);
}

Operation<> Mesh::send(NodeId node, Bytes message, const Until& until) {
    return state_ ? state_->send(node, message, until) : detail::on_empty_handle<void>();
}

Result<> Mesh::post(NodeId node, Bytes message) noexcept {
    return state_ ? state_->post(node, message) : detail::empty_handle_error(Step::send);
}

Operation<> Mesh::broadcast(Bytes message, const Until& until, std::vector<NodeId>* missed) {
    return state_ ? state_->broadcast(message, until, missed) : detail::on_empty_handle<void>();
}

Operation<> Mesh::flush(NodeId node, const Until& until) {
    return state_ ? state_->flush(node, until) : detail::on_empty_handle<void>();
}

Operation<> Mesh::flush(const Until& until) {
    return state_ ? state_->flush(std::nullopt, until) : detail::on_empty_handle<void>();
}

Operation<MeshEvent> Mesh::receive(const Until& until) {
    return state_ ? state_->receive(until) : detail::on_empty_handle<MeshEvent>();
}

void Mesh::on_event(Callback<void(MeshEvent)> callback) noexcept {
    if (state_) {
        state_->on_event(std::move(callback));
    }
}

Operation<> Mesh::close(const Until& until) {
    return state_ ? state_->close(until) : detail::on_empty_handle<void>();
}

}  // namespace hawser
