#include "libhawser/channel/message_memory.hpp"

#include <sys/mman.h>

#include <bit>

#include "libhawser/access.hpp"

namespace hawser::detail {
namespace {

constexpr size_t smallest_block = 128;
constexpr size_t largest_kept_block = size_t{128} << 10;
constexpr size_t kept_of_each_size = size_t{256} << 10;

// Set once a thread's cache is gone, for messages that its later destructors free.
thread_local bool block_cache_gone = false;

class BlockCache {
public:
    ~BlockCache() {
        block_cache_gone = true;
        for (Shelf& shelf : shelves_) {
            while (shelf.first != nullptr) {
                ::operator delete(std::exchange(shelf.first, shelf.first->next));
            }
        }
    }

    void* take(size_t footprint) {
        Shelf& shelf = shelf_for(footprint);
        if (shelf.first == nullptr) {
            return ::operator new(footprint);
        }
        shelf.bytes -= footprint;
        return std::exchange(shelf.first, shelf.first->next);
    }

    bool keep(MessageBlock* block) {
        Shelf& shelf = shelf_for(block->footprint);
        if (shelf.bytes >= kept_of_each_size) {
            return false;
        }
        shelf.bytes += block->footprint;
        block->next = std::exchange(shelf.first, block);
        return true;
    }

private:
    struct Shelf {
        MessageBlock* first = nullptr;
        size_t bytes = 0;
    };

    Shelf& shelf_for(size_t footprint) { return shelves_[std::countr_zero(footprint / smallest_block)]; }

    std::array<Shelf, std::countr_zero(largest_kept_block / smallest_block) + 1> shelves_;
};

thread_local BlockCache block_cache;

MessageBlock* make_block(size_t size) {
    size_t footprint = sizeof(MessageBlock) + size;
    void* memory = nullptr;
    if (footprint <= largest_kept_block) {
        footprint = std::bit_ceil(std::max(footprint, smallest_block));
        memory = block_cache_gone ? ::operator new(footprint) : block_cache.take(footprint);
    } else {
        memory = mmap(nullptr, footprint, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) {
            throw std::bad_alloc{};
        }
    }
    return new (memory) MessageBlock{nullptr, size, footprint};
}

void free_block(MessageBlock* block) {
    if (block == nullptr) {
        return;
    }
    if (block->footprint > largest_kept_block) {
        munmap(block, block->footprint);
    } else if (block_cache_gone || !block_cache.keep(block)) {
        ::operator delete(block);
    }
}

}  // namespace

Message make_message(size_t size) {
    return Access::make<Message>(make_block(size));
}

Message copy_message(ByteView bytes) {
    Message message = make_message(bytes.size());
    FieldWriter{message.data()}.put(bytes);
    return message;
}

MessageQueue::~MessageQueue() {
    while (!empty()) {
        pop();
    }
}

void MessageQueue::push(Message message) {
    MessageBlock* block = std::exchange(Access::state(message), nullptr);
    block->next = nullptr;
    (empty() ? first_ : last_->next) = block;
    last_ = block;
    footprint_ += block->footprint;
}

Message MessageQueue::pop() {
    footprint_ -= first_->footprint;
    return Access::make<Message>(std::exchange(first_, first_->next));
}

void* DraftState::operator new(size_t size) {
    return make_block(size)->data();
}

void DraftState::operator delete(void* state) {
    free_block(static_cast<MessageBlock*>(state) - 1);
}

DraftState::~DraftState() {
    if (lender) {
        lender->sends.give(buffer);
        --lender->lent;
    }
}

}  // namespace hawser::detail

namespace hawser {

Message& Message::operator=(Message&& other) noexcept {
    detail::free_block(std::exchange(state_, std::exchange(other.state_, nullptr)));
    return *this;
}

Message::~Message() {
    detail::free_block(state_);
}

std::byte* Message::data() const noexcept {
    return state_ != nullptr ? state_->data() : nullptr;
}

std::size_t Message::size() const noexcept {
    return state_ != nullptr ? state_->size : 0;
}

Draft::Draft() noexcept = default;
Draft::Draft(Draft&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}

Draft& Draft::operator=(Draft&& other) noexcept {
    delete std::exchange(state_, std::exchange(other.state_, nullptr));
    return *this;
}

Draft::~Draft() {
    delete state_;
}

std::span<std::byte> Draft::bytes() const noexcept {
    return state_ != nullptr ? state_->bytes : std::span<std::byte>{};
}

void Draft::truncate(std::size_t size) noexcept {
    if (size < bytes().size()) {
        state_->bytes = state_->bytes.first(size);
    }
}

}  // namespace hawser
