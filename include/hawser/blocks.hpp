// Large blocks, written straight into a ring in the receiver's memory. See docs/blocks.md.
#pragma once

#include <string>
#include <vector>

#include <hawser/link.hpp>

namespace hawser {

namespace detail {
class RingReceiver;
class RingSender;
}  // namespace detail

// Memory of the receiver's own. It must outlive the BlockReceiver.
struct Ring {
    // Cuts memory into `count` blocks of equal size.
    static Ring divide(std::span<std::byte> memory, std::size_t count, unsigned senders = 1) {
        Ring ring{{}, senders};
        for (std::size_t index = 0; index < count; ++index) {
            ring.blocks.push_back(memory.subspan(index * (memory.size() / count), memory.size() / count));
        }
        return ring;
    }

    std::vector<std::span<std::byte>> blocks;  // 1 to 4096, of one size
    unsigned senders = 1;                      // that fill each block together: 1 to 64

    // With a size, only this part of each block is offered, and stands for the block.
    std::size_t slice_offset = 0;
    std::size_t slice_size = 0;
};

// A sender's part of each block: `chunk` bytes at `offset`, then a gap, and so on. By default, all of it.
struct Stride {
    std::uint64_t offset = 0;
    std::uint64_t chunk = 0;
    std::uint64_t gap = 0;
};

struct BlockTarget {
    std::string address;
    Stride stride{};
};

struct SenderInfo {
    unsigned index = 0;
    Address address;
    std::string header;
};

// A key of up to 255 bytes and a value of up to 4096.
struct ControlMessage {
    unsigned peer = 0;  // the index of the sender, or of the receiver
    std::string key;
    std::string value;
};

// The senders can use its place in the ring again once it is given back or destroyed.
class HAWSER_API Block {
public:
    enum class Fill {
        whole,
        cut_short,  // a sender finished before it had filled its part
        damaged,    // a sender was lost before it had
    };

    Block() noexcept = default;
    Block(Block&& other) noexcept = default;
    Block& operator=(Block&& other) noexcept;
    ~Block() { give_back(); }

    [[nodiscard]] Fill fill() const noexcept { return facts_.fill; }
    [[nodiscard]] std::uint64_t sequence() const noexcept { return facts_.sequence; }  // from 0
    [[nodiscard]] std::size_t index() const noexcept { return facts_.index; }          // in the ring

    // Up to the first byte that a sender left unwritten.
    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return facts_.written.first(facts_.size); }
    [[nodiscard]] std::size_t size() const noexcept { return facts_.size; }

    // Up to the last byte that was written. This has holes where it passes bytes().
    [[nodiscard]] std::span<std::byte> written() const noexcept { return facts_.written; }

    void give_back() noexcept;

private:
    friend struct detail::Access;
    struct Facts {
        std::span<std::byte> written;
        std::size_t size = 0;
        std::size_t index = 0;
        std::uint64_t sequence = 0;
        Fill fill = Fill::whole;
    };

    Block(std::weak_ptr<detail::RingReceiver> owner, std::span<std::byte> extent, std::size_t whole_bytes,
          std::size_t place, std::uint64_t number, Fill how_full) noexcept
        : receiver_(std::move(owner)), facts_{extent, whole_bytes, place, number, how_full} {}

    std::weak_ptr<detail::RingReceiver> receiver_;
    Facts facts_;
};

// Once it is destroyed, no sender can touch the ring.
class HAWSER_API BlockReceiver {
public:
    BlockReceiver() noexcept;
    BlockReceiver(BlockReceiver&& other) noexcept;
    BlockReceiver& operator=(BlockReceiver&& other) noexcept;
    ~BlockReceiver();

    static Operation<BlockReceiver> listen(Loop& loop, std::string_view address, const Ring& ring,
                                           const Until& until = default_connect_time,
                                           const LinkOptions& options = {});

    [[nodiscard]] Address local_address() const noexcept;

    // The next sender to have joined, with its header. They join whether or not this is called.
    Operation<SenderInfo> next_sender(const Until& until);

    // The next block. It fails once, with connection_reset, for each sender that is lost, and can then
    // be called again. When the senders have finished it fails with no_message_available.
    Operation<Block> receive(const Until& until);

    // These queue the message, to all senders or to one, and never wait.
    Result<> send_control(std::string_view key, std::string_view value) noexcept;
    Result<> send_control(unsigned sender, std::string_view key, std::string_view value) noexcept;
    Operation<ControlMessage> receive_control(const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit BlockReceiver(std::shared_ptr<detail::RingReceiver> state) noexcept;

    std::shared_ptr<detail::RingReceiver> state_;
};

// Destroying it before finish() has succeeded counts as its loss.
class HAWSER_API BlockSender {
public:
    BlockSender() noexcept;
    BlockSender(BlockSender&& other) noexcept;
    BlockSender& operator=(BlockSender&& other) noexcept;
    ~BlockSender();

    // The header is free text of up to 64 KiB. There may be up to 64 receivers, numbered in order.
    static Operation<BlockSender> connect(Loop& loop, std::string_view address, std::string_view header,
                                          const Until& until = default_connect_time,
                                          const LinkOptions& options = {});
    static Operation<BlockSender> connect(Loop& loop, const std::vector<BlockTarget>& receivers,
                                          std::string_view header, const Until& until = default_connect_time,
                                          const LinkOptions& options = {});

    // These give 0 for a receiver that doesn't exist.
    [[nodiscard]] std::uint64_t block_size(unsigned receiver = 0) const noexcept;
    [[nodiscard]] std::uint64_t share(
        unsigned receiver = 0) const noexcept;  // this sender's bytes in a block
    [[nodiscard]] std::uint64_t sequence(unsigned receiver = 0) const noexcept;  // of the block being filled

    // Memory that is written from without being registered each time.
    [[nodiscard]] Result<Region> allocate(std::size_t size) noexcept;

    // Adds bytes to this sender's part of the current block, and of the next ones as they fill. `data`
    // must stay until the operation is ready. Several may be under way, and go in order.
    Operation<> write(Bytes data, const Until& until);  // to every receiver
    Operation<> write_to(unsigned receiver, Bytes data, const Until& until);

    // Hands over a short last block, if there is one, and closes. Succeeds if everything has arrived.
    Operation<> finish(const Until& until);

    // These queue the message, to all receivers or to one, and never wait.
    Result<> send_control(std::string_view key, std::string_view value) noexcept;
    Result<> send_control(unsigned receiver, std::string_view key, std::string_view value) noexcept;
    Operation<ControlMessage> receive_control(const Until& until);

private:
    friend struct detail::Access;
    HAWSER_INTERNAL explicit BlockSender(std::shared_ptr<detail::RingSender> state) noexcept;

    std::shared_ptr<detail::RingSender> state_;
};

}  // namespace hawser
