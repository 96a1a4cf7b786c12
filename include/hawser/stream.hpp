// Ordered bytes in both directions, and one-sided reads and writes. See docs/streams.md.
//
// Memory given to an operation must stay until that operation is ready, and is not touched
// afterwards. When one fails, Error::transferred() says how many bytes it had moved.
#pragma once

#include <hawser/link_listener.hpp>

namespace hawser {

namespace detail {
class LinkAcceptor;
}

class StreamListener;

class HAWSER_API Stream : public LinkEnd {
public:
    Stream() noexcept = default;  // a place to move one into; its operations fail with not_connected

    static Operation<Stream> connect(Loop& loop, std::string_view target,
                                     const Until& until = default_connect_time,
                                     const LinkOptions& options = {});
    static Operation<StreamListener> listen(Loop& loop, std::string_view address,
                                            const Until& until = default_connect_time,
                                            const LinkOptions& options = {});

    // For a request from a LinkListener, on any loop. Without options, the link gets the listener's.
    static Operation<Stream> accept(Loop& loop, LinkRequest request,
                                    const Until& until = default_connect_time);
    static Operation<Stream> accept(Loop& loop, LinkRequest request, const Until& until,
                                    const LinkOptions& options);

    // Succeeds when every byte is on its way. Several may wait, and go in order.
    Operation<> send(Bytes data, const Until& until);
    Operation<> send_gathered(std::span<const Bytes> pieces, const Until& until);

    // Gives at least one byte, or 0 at the end of the stream.
    Operation<std::size_t> receive(std::span<std::byte> into, const Until& until);
    Operation<std::size_t> receive_scattered(std::span<const std::span<std::byte>> pieces,
                                             const Until& until);

    // Fills all of it. If the stream ends first, fails with no_message_available.
    Operation<std::size_t> receive_all(std::span<std::byte> into, const Until& until);

    // Half-close: the peer's receives give 0 after the bytes already sent. This end can still receive.
    Operation<> shutdown(const Until& until);

    // These never wait, and run no callbacks. With nothing to give or take, the
    // last two fail with operation_would_block.
    [[nodiscard]] bool has_data();  // or the end, or an error
    Result<std::size_t> try_receive(std::span<std::byte> into);
    Result<std::size_t> try_send(Bytes data);

    // For poll(): readable when there is data, or the loop has work. Call has_data() or try_receive()
    // then. It is made at first use and belongs to the stream.
    [[nodiscard]] Result<int> fd();

    // These two are LinkEnd's.
    [[nodiscard]] Result<Region> expose(std::span<std::byte> memory, RemoteAccess access) noexcept;
    Result<> offer(std::uint32_t name, Region& region) noexcept;

    // As find_offer(), write() and read() are, for a program that wants to see the raw address and key.
    Operation<RemoteRegion> find_region(std::uint32_t name, const Until& until);
    using LinkEnd::read;
    using LinkEnd::write;
    Operation<> write(Bytes from, const RemoteRegion& to, std::uint64_t offset, const Until& until);
    Operation<> read(std::span<std::byte> into, const RemoteRegion& from, std::uint64_t offset,
                     const Until& until);

    // The same, unchecked: a wrong address or key breaks the link.
    Operation<> write(Bytes from, RemoteMemory to, const Until& until);
    Operation<> read(std::span<std::byte> into, RemoteMemory from, const Until& until);

private:
    friend struct detail::Access;
    explicit Stream(std::shared_ptr<detail::Channel> made) noexcept : LinkEnd(std::move(made)) {}
};

// Shakes hands with peers whenever the loop is driven, and holds their streams up to the backlog.
class HAWSER_API StreamListener {
public:
    StreamListener() noexcept;
    StreamListener(StreamListener&& other) noexcept;
    StreamListener& operator=(StreamListener&& other) noexcept;
    ~StreamListener();

    [[nodiscard]] Address local_address() const noexcept;  // shows the port chosen for ":0"
    Operation<Stream> accept(const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit StreamListener(std::shared_ptr<detail::LinkAcceptor> listener) noexcept;

    std::shared_ptr<detail::LinkAcceptor> state_;
};

}  // namespace hawser
