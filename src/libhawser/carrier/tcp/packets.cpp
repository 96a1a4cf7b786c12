#include "libhawser/carrier/tcp/packets.hpp"

#include <algorithm>

namespace hawser::detail {
namespace {

constexpr std::string_view greeting_start{"HWTC\1"};  // with the version

std::byte* local_memory(const WorkRequest& work) {
    return reinterpret_cast<std::byte*>(static_cast<uintptr_t>(work.local_address));
}

}  // namespace

bool TcpGreeting::may_begin_with(ByteView start) {
    return greeting_start.starts_with(Bytes{start}.chars().substr(0, greeting_start.size()));
}

TcpGreeting TcpGreeting::decode(const Encoded& bytes) {
    TcpGreeting greeting{.rejects = bytes[greeting_start.size()] != std::byte{}};
    std::copy(bytes.end() - handshake_size, bytes.end(), greeting.handshake.begin());
    return greeting;
}

TcpGreeting::Encoded TcpGreeting::encode() const {
    Encoded bytes{};
    FieldWriter{bytes.data()}
        .put(Bytes{greeting_start})
        .put(static_cast<uint8_t>(rejects))
        .put(uint16_t{0})
        .put(handshake);
    return bytes;
}

PacketStream::Outgoing& PacketStream::queue_packet(Type type, size_t size, RemoteMemory where) {
    Outgoing& packet = output_.push({.type = type, .size = has_payload(type) ? size : 0});
    FieldWriter header{packet.header.data()};
    header.put(static_cast<uint32_t>(type) << 24 | static_cast<uint32_t>(size));
    if (names_memory(type)) {
        header.put(where.address).put(where.key);
    }
    packet.header_size = header.size();
    bytes_queued_ += packet.header_size + packet.size;
    unsent_frames_ += type == Type::frame ? 1 : 0;
    unsent_answers_ += type == Type::written || type == Type::read_data ? 1 : 0;
    return packet;
}

void PacketStream::post(const WorkRequest& work) {
    using enum WorkRequest::Kind;
    requests_.make_room();
    if (work.kind == probe) {
        queue_packet(Type::probe, 0);
        ++open_probes_;
    } else {
        const Type type = work.kind == frame ? Type::frame : work.kind == write ? Type::write : Type::read;
        queue_packet(type, work.size, work.remote).payload = local_memory(work);
    }
    requests_.push({work, bytes_queued_, work.kind == frame});
}

uint64_t PacketStream::count_done() {
    for (; !requests_.empty(); requests_.pop(), ++done_) {
        const OpenRequest& request = requests_.front();
        if (request.work.kind == WorkRequest::Kind::probe && request.end_offset <= bytes_acknowledged_) {
            --open_probes_;
        } else if (!request.answered) {
            break;
        }
    }
    return done_;
}

size_t PacketStream::gather(std::span<iovec> into) {
    size_t count = 0;
    size_t skip = front_sent_;
    const auto add = [&](const std::byte* data, size_t size) {
        if (size > skip) {
            into[count++] = {const_cast<std::byte*>(data) + skip, size - skip};
        }
        skip -= std::min(skip, size);
    };
    for (size_t index = 0; index < output_.size() && count + 2 <= into.size(); ++index) {
        const Outgoing& packet = output_[index];
        const bool answers_read = packet.type == Type::read_data;
        const std::byte* payload =
            answers_read ? keys_.find(packet.source, packet.size, remote_read) : packet.payload;
        if (answers_read && payload == nullptr) {
            fault_ = Fault::trespass;
            break;
        }
        add(packet.header.data(), packet.header_size);
        add(payload, packet.size);
    }
    return count;
}

void PacketStream::note_sent(size_t bytes) {
    bytes_sent_ += bytes;
    front_sent_ += bytes;
    while (!output_.empty() && front_sent_ >= output_.front().header_size + output_.front().size) {
        const Outgoing packet = output_.pop();
        front_sent_ -= packet.header_size + packet.size;
        unsent_frames_ -= packet.type == Type::frame ? 1 : 0;
        unsent_answers_ -= packet.type == Type::written || packet.type == Type::read_data ? 1 : 0;
    }
}

void PacketStream::copy_unsent_frames() {
    for (size_t index = 0; unsent_frames_ != 0 && index < output_.size(); ++index) {
        if (Outgoing& packet = output_[index]; packet.type == Type::frame && !packet.copy) {
            packet.copy = std::make_unique_for_overwrite<std::byte[]>(packet.size);
            std::copy_n(packet.payload, packet.size, packet.copy.get());
            packet.payload = packet.copy.get();
        }
    }
}

void PacketStream::drop_output() {
    output_.clear();
    front_sent_ = unsent_frames_ = unsent_answers_ = 0;
}

std::optional<size_t> PacketStream::take(ByteView& input) {
    if (!in_payload_) {
        if (!take_header(input)) {
            return std::nullopt;
        }
        begin_packet();
    }
    if (fault_ == Fault::none && has_payload(type_)) {
        const ByteSpan room = payload_room();
        const ByteView part = input.first(std::min(input.size(), room.size()));
        if (part.data() != room.data()) {
            FieldWriter{room.data()}.put(part);
        }
        input = input.subspan(part.size());
        filled_ += part.size();
        if (filled_ < size_) {
            return std::nullopt;
        }
    }
    return fault_ == Fault::none ? end_packet() : std::nullopt;
}

bool PacketStream::take_header(ByteView& input) {
    const auto wanted = [this] {
        return header_filled_ != 0 && names_memory(static_cast<Type>(header_[0])) ? long_header
                                                                                  : short_header;
    };
    while (header_filled_ < wanted() && !input.empty()) {
        const ByteView part = input.first(std::min(input.size(), wanted() - header_filled_));
        header_filled_ += FieldWriter{header_.data() + header_filled_}.put(part).size();
        input = input.subspan(part.size());
    }
    return header_filled_ == wanted();
}

void PacketStream::begin_packet() {
    FieldReader fields{ByteView{header_}.first(std::exchange(header_filled_, 0))};
    const auto word = fields.get<uint32_t>();
    type_ = static_cast<Type>(word >> 24);
    size_ = word & 0xffffff;
    where_ = {fields.get<uint64_t>(), fields.get<uint32_t>()};
    filled_ = 0;
    in_payload_ = true;

    if (type_ < Type::frame || type_ > Type::denied) {
        refuse("a packet of an unknown type");
    } else if ((size_ != 0) != (has_payload(type_) || type_ == Type::read)) {
        refuse("a packet of the wrong size");
    } else if (type_ == Type::frame && (receive_buffers_.empty() || size_ > buffer_size_)) {
        refuse("a frame that there is no buffer for");
    } else if (names_memory(type_) && unsent_answers_ >= send_queue_depth) {
        refuse("more writes and reads than may be under way");
    } else if (type_ == Type::written || type_ == Type::read_data || type_ == Type::denied) {
        const OpenRequest* asked = oldest_transfer();
        const bool reads = asked != nullptr && asked->work.kind == WorkRequest::Kind::read;
        if (asked != nullptr && type_ == Type::denied) {
            fault_ = asked->work.raw_key ? Fault::denied_raw : Fault::denied;
        } else if (asked == nullptr || asked->end_offset > bytes_sent_ ||
                   size_ != (reads ? asked->work.size : 0)) {
            refuse("an answer to no such request");
        }
    }
}

ByteSpan PacketStream::payload_room() {
    if (!in_payload_ || fault_ != Fault::none) {
        return {};
    }
    std::byte* start = type_ == Type::frame       ? receive_buffers_.front()
                       : type_ == Type::read_data ? local_memory(oldest_transfer()->work)
                                                  : keys_.find(where_, size_, remote_write);
    if (start == nullptr) {
        deny();
        return {};
    }
    return {start + filled_, size_ - filled_};
}

std::optional<size_t> PacketStream::end_packet() {
    in_payload_ = false;
    switch (type_) {
        case Type::frame:
            receive_buffers_.pop();
            return size_;
        case Type::write:
            queue_packet(Type::written, 0);
            break;
        case Type::read:
            if (keys_.find(where_, size_, remote_read) == nullptr) {
                deny();
            } else {
                queue_packet(Type::read_data, size_).source = where_;
            }
            break;
        case Type::written:
        case Type::read_data:
            oldest_transfer()->answered = true;
            break;
        case Type::probe:
            // Any packet carries the acknowledgement that the kernel would otherwise delay.
            if (output_.empty()) {
                post_idle();
            }
            break;
        default:
            break;
    }
    return std::nullopt;
}

PacketStream::OpenRequest* PacketStream::oldest_transfer() {
    for (size_t index = 0; index < requests_.size(); ++index) {
        if (OpenRequest& request = requests_[index];
            !request.answered && request.work.kind != WorkRequest::Kind::probe) {
            return &request;
        }
    }
    return nullptr;
}

void PacketStream::deny() {
    fault_ = Fault::trespass;
    queue_packet(Type::denied, 0);
}

void PacketStream::refuse(const char* what) {
    fault_ = Fault::violation;
    violation_ = what;
}

}  // namespace hawser::detail
