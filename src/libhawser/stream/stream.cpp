#include <hawser/stream.hpp>

#include "libhawser/channel/link_acceptor.hpp"
#include "libhawser/channel/request_dispatcher.hpp"
#include "libhawser/stream/stream_channel.hpp"

namespace hawser {
namespace {

using detail::empty_handle_error;
using StreamAccepts = detail::HandleListener<Stream>;
using detail::WorkRequest;

detail::StreamChannel* as_stream(detail::Channel* channel) {
    return static_cast<detail::StreamChannel*>(channel);
}

template <class... Arguments>
Operation<> move_bytes(detail::Channel* channel, const Arguments&... arguments) {
    return channel != nullptr ? channel->one_sided().move(arguments...) : detail::on_empty_handle<void>();
}

}  // namespace

Operation<Stream> Stream::connect(Loop& loop, std::string_view target, const Until& until,
                                  const LinkOptions& options) {
    return detail::connect_handle<Stream, detail::StreamChannel>(loop, target, until, options);
}

Operation<StreamListener> Stream::listen(Loop& loop, std::string_view address, const Until& until,
                                         const LinkOptions& options) {
    return StreamAccepts::start<StreamListener>(loop, detail::LinkKind::stream,
                                                StreamAccepts::factory<detail::StreamChannel>, address, until,
                                                options);
}

Operation<Stream> Stream::accept(Loop& loop, LinkRequest request, const Until& until) {
    return detail::accept_handle<Stream, detail::StreamChannel>(loop, std::move(request), until, nullptr);
}

Operation<Stream> Stream::accept(Loop& loop, LinkRequest request, const Until& until,
                                 const LinkOptions& options) {
    return detail::accept_handle<Stream, detail::StreamChannel>(loop, std::move(request), until, &options);
}

Operation<> Stream::send(Bytes data, const Until& until) {
    return channel() != nullptr ? channel()->writer().send(data, until) : detail::on_empty_handle<void>();
}

Operation<> Stream::send_gathered(std::span<const Bytes> pieces, const Until& until) {
    return channel() != nullptr ? channel()->writer().send_gathered(pieces, until)
                                : detail::on_empty_handle<void>();
}

Operation<std::size_t> Stream::receive(std::span<std::byte> into, const Until& until) {
    return receive_scattered({&into, 1}, until);
}

Operation<std::size_t> Stream::receive_scattered(std::span<const std::span<std::byte>> pieces,
                                                 const Until& until) {
    return channel() != nullptr ? as_stream(channel())->receive(pieces, false, until)
                                : detail::on_empty_handle<size_t>();
}

Operation<std::size_t> Stream::receive_all(std::span<std::byte> into, const Until& until) {
    return channel() != nullptr ? as_stream(channel())->receive({&into, 1}, true, until)
                                : detail::on_empty_handle<size_t>();
}

Operation<> Stream::shutdown(const Until& until) {
    if (channel() != nullptr) {
        channel()->writer().end_stream();
    }
    return flush(until);
}

bool Stream::has_data() {
    return channel() == nullptr || as_stream(channel())->has_data();
}

Result<std::size_t> Stream::try_receive(std::span<std::byte> into) {
    return channel() != nullptr ? as_stream(channel())->try_receive(into) : empty_handle_error(Step::receive);
}

Result<std::size_t> Stream::try_send(Bytes data) {
    return channel() != nullptr ? as_stream(channel())->try_send(data) : empty_handle_error(Step::send);
}

Result<int> Stream::fd() {
    return channel() != nullptr ? as_stream(channel())->fd() : empty_handle_error(Step::set_up);
}

Result<Region> Stream::expose(std::span<std::byte> memory, RemoteAccess access) noexcept {
    return LinkEnd::expose(memory, access);
}

Result<> Stream::offer(std::uint32_t name, Region& region) noexcept {
    return LinkEnd::offer(name, region);
}

Operation<RemoteRegion> Stream::find_region(std::uint32_t name, const Until& until) {
    return channel() != nullptr ? channel()->one_sided().offers().find<RemoteRegion>(name, until)
                                : detail::on_empty_handle<RemoteRegion>();
}

Operation<> Stream::write(Bytes from, const RemoteRegion& to, std::uint64_t offset, const Until& until) {
    return move_bytes(channel(), WorkRequest::Kind::write, detail::as_source(from), to, offset, until);
}

Operation<> Stream::read(std::span<std::byte> into, const RemoteRegion& from, std::uint64_t offset,
                         const Until& until) {
    return move_bytes(channel(), WorkRequest::Kind::read, into, from, offset, until);
}

Operation<> Stream::write(Bytes from, RemoteMemory to, const Until& until) {
    return move_bytes(channel(), WorkRequest::Kind::write, detail::as_source(from), to, until);
}

Operation<> Stream::read(std::span<std::byte> into, RemoteMemory from, const Until& until) {
    return move_bytes(channel(), WorkRequest::Kind::read, into, from, until);
}

StreamListener::StreamListener() noexcept = default;
StreamListener::StreamListener(StreamListener&& other) noexcept = default;
StreamListener& StreamListener::operator=(StreamListener&& other) noexcept = default;
StreamListener::~StreamListener() = default;
StreamListener::StreamListener(std::shared_ptr<detail::LinkAcceptor> listener) noexcept
    : state_(std::move(listener)) {}

Address StreamListener::local_address() const noexcept {
    return state_ ? state_->local_address() : Address{};
}

Operation<Stream> StreamListener::accept(const Until& until) {
    return state_ ? static_cast<StreamAccepts&>(*state_).accept(until) : detail::on_empty_handle<Stream>();
}

}  // namespace hawser
