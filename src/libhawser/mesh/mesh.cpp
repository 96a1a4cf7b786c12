#include <hawser/mesh.hpp>

#include "libhawser/mesh/core.hpp"

namespace hawser {

MeshOptions::MeshOptions() noexcept = default;
MeshOptions::MeshOptions(MeshOptions&& other) noexcept = default;
MeshOptions::~MeshOptions() = default;

MeshOptions::MeshOptions(const MeshOptions& other)
    : settings_(other.settings_ ? std::make_unique<detail::MeshSettings>(*other.settings_) : nullptr) {}

MeshOptions& MeshOptions::operator=(MeshOptions other) noexcept {
    settings_ = std::move(other.settings_);
    return *this;
}

detail::MeshSettings& MeshOptions::settings() {
    if (!settings_) {
        settings_ = std::make_unique<detail::MeshSettings>();
    }
    return *settings_;
}

MeshOptions& MeshOptions::link(const LinkOptions& options) {
    settings().link = detail::Handles::settings(options);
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
Mesh::Mesh(std::shared_ptr<detail::MeshCore> core) noexcept : core_(std::move(core)) {}

Mesh& Mesh::operator=(Mesh&& other) noexcept {
    if (this != &other) {
        const Mesh old{std::exchange(core_, std::move(other.core_))};
    }
    return *this;
}

Mesh::~Mesh() {
    if (core_) {
        core_->drop();
    }
}

Operation<Mesh> Mesh::join(Loop& loop, const NodeList& nodes, NodeId self, const Until& until,
                           const MeshOptions& options) {
    const std::shared_ptr<detail::Reactor>& reactor = detail::Access::reactor(loop);
    if (!reactor) {
        return detail::on_empty_handle<Mesh>();
    }
    return detail::start_operation<Mesh>(*reactor, Step::listen,
                                         [&](detail::Promise<Mesh>& promise) -> Result<> {
                                             auto core = std::make_shared<detail::MeshCore>(reactor, options);
                                             HAWSER_CHECK(core->start(nodes, self));
                                             detail::hand_over_when_settled(promise, std::move(core), until);
                                             return {};
                                         });
}

NodeId Mesh::self() const noexcept {
    return core_ ? core_->terms().self : 0;
}

NodeId Mesh::size() const noexcept {
    return core_ ? core_->size() : 0;
}

std::size_t Mesh::max_message() const noexcept {
    return core_ ? core_->terms().bounds.max_message : 0;
}

Result<> Mesh::status(NodeId node) const noexcept {
    return core_ ? core_->status(node) : detail::empty_handle_error(Step::wait);
}

Operation<> Mesh::send(NodeId node, Bytes message, const Until& until) {
    return core_ ? core_->send(node, message, until) : detail::on_empty_handle<void>();
}

Result<> Mesh::post(NodeId node, Bytes message) noexcept {
    return core_ ? core_->post(node, message) : detail::empty_handle_error(Step::send);
}

Operation<> Mesh::broadcast(Bytes message, const Until& until, std::vector<NodeId>* missed) {
    return core_ ? core_->broadcast(message, until, missed) : detail::on_empty_handle<void>();
}

Operation<> Mesh::flush(NodeId node, const Until& until) {
    return core_ ? core_->flush(node, until) : detail::on_empty_handle<void>();
}

Operation<> Mesh::flush(const Until& until) {
    return core_ ? core_->flush(std::nullopt, until) : detail::on_empty_handle<void>();
}

Operation<MeshEvent> Mesh::receive(const Until& until) {
    return core_ ? core_->receive(until) : detail::on_empty_handle<MeshEvent>();
}

void Mesh::on_event(Callback<void(MeshEvent)> callback) noexcept {
    if (core_) {
        core_->on_event(std::move(callback));
    }
}

Operation<> Mesh::close(const Until& until) {
    return core_ ? core_->close(until) : detail::on_empty_handle<void>();
}

}  // namespace hawser
