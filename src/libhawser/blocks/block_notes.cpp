#include "libhawser/blocks/block_notes.hpp"

namespace hawser::detail {
namespace {

class NoteWriter {
public:
    explicit NoteWriter(std::vector<std::byte>& into) : into_(into) {}

    void operator()(const note::Hello& hello) {
        put(hello.stripes.offset).put(hello.stripes.chunk).put(hello.stripes.gap).put_text(hello.header);
    }
    void operator()(const note::Welcome& welcome) {
        put(welcome.block_size).put(welcome.first_sequence).put(welcome.limit);
        put(static_cast<uint32_t>(welcome.places.size()));
        for (const note::Welcome::Place& place : welcome.places) {
            put(place.address).put(place.key);
        }
    }
    void operator()(const note::Refused& refused) { put_text(refused.why); }
    void operator()(const note::Free& free) { put(free.limit); }
    void operator()(const note::Filled& filled) { put(filled.sequence).put(filled.bytes); }
    void operator()(const note::Finish& /*finish*/) {}
    void operator()(const note::Control& control) {
        put(static_cast<uint8_t>(control.key.size())).put_text(control.key).put_text(control.value);
    }

private:
    FieldWriter extend(size_t size) {
        into_.resize(into_.size() + size);
        return FieldWriter{into_.data() + into_.size() - size};
    }

    template <class T>
    NoteWriter& put(T value) {
        extend(sizeof value).put(value);
        return *this;
    }

    NoteWriter& put_text(std::string_view text) {
        extend(text.size()).put(std::as_bytes(std::span{text}));
        return *this;
    }

    std::vector<std::byte>& into_;
};

std::string_view text_of(ByteView bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::optional<Note> read_hello(FieldReader& fields) {
    const note::Hello hello{{fields.get<uint64_t>(), fields.get<uint64_t>(), fields.get<uint64_t>()},
                            text_of(fields.take_rest())};
    return stripes_allowed(hello.stripes) && hello.header.size() <= longest_header
               ? std::optional<Note>{hello}
               : std::nullopt;
}

std::optional<Note> read_welcome(FieldReader& fields) {
    note::Welcome welcome{fields.get<uint64_t>(), fields.get<uint64_t>(), fields.get<uint64_t>(), {}};
    const auto count = fields.get<uint32_t>();
    if (count == 0 || count > most_ring_blocks || welcome.block_size == 0 ||
        welcome.block_size > largest_extent || welcome.limit < welcome.first_sequence ||
        welcome.limit - welcome.first_sequence > count) {
        return std::nullopt;
    }
    for (uint32_t index = 0; index < count && !fields.overrun(); ++index) {
        welcome.places.push_back({fields.get<uint64_t>(), fields.get<uint32_t>()});
    }
    return welcome;
}

std::optional<Note> read_control(FieldReader& fields) {
    const note::Control control{text_of(fields.take(fields.get<uint8_t>())), text_of(fields.take_rest())};
    return control.value.size() <= longest_value ? std::optional<Note>{control} : std::nullopt;
}

std::optional<Note> read_note(FieldReader& fields) {
    switch (fields.get<uint8_t>()) {
        case 1:
            return read_hello(fields);
        case 2:
            return read_welcome(fields);
        case 3:
            return note::Refused{text_of(fields.take_rest())};
        case 4:
            return note::Free{fields.get<uint64_t>()};
        case 5:
            return note::Filled{fields.get<uint64_t>(), fields.get<uint64_t>()};
        case 6:
            return note::Finish{};
        case 7:
            return read_control(fields);
        default:
            return std::nullopt;
    }
}

}  // namespace

void encode_note(const Note& given, std::vector<std::byte>& into) {
    into.assign(1, static_cast<std::byte>(given.index() + 1));
    std::visit(NoteWriter{into}, given);
}

std::optional<Note> decode_note(ByteView bytes) {
    FieldReader fields{bytes};
    std::optional<Note> read = read_note(fields);
    if (!fields.ended_exactly()) {
        read.reset();
    }
    return read;
}

}  // namespace hawser::detail
