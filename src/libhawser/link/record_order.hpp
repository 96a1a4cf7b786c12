// Which data record may follow which. Does no I/O.
//
// Every record passes through here when it arrives, so the readers can trust their order and sizes.
#pragma once

#include <algorithm>

#include "libhawser/link/frame.hpp"

namespace hawser::detail {

class RecordOrder {
public:
    static RecordOrder of_stream() { return RecordOrder{false, 0}; }
    static RecordOrder of_messages(uint32_t limit) { return RecordOrder{true, limit}; }

    Violation check(const Record& record);

    // A quick test for the usual frame. True if these unchecked bytes are one or more whole messages, or runs
    // of stream bytes, that may come now. They then need no other check, and change nothing here.
    [[nodiscard]] bool are_plain(ByteView records) const {
        if (ended_ || (missing_ | wanted_) != 0) {
            return false;
        }
        const uint32_t lowest =
            messages_ ? record_word(RecordType::message, 0) : record_word(RecordType::bytes, 1);
        const uint32_t range = messages_ ? std::min(limit_, largest_record_body) : largest_record_body - 1;
        while (records.size() >= record_header_size) {
            const auto word = base::load_big_endian<uint32_t>(records.data());
            const size_t size = record_header_size + (word & largest_record_body);
            if (word - lowest > range || size >= records.size()) {
                return word - lowest <= range && size == records.size();
            }
            records = records.subspan(size);
        }
        return false;
    }

private:
    RecordOrder(bool messages, uint32_t limit) : messages_(messages), limit_(limit) {}
    Violation start_message(size_t size, bool whole);
    Violation take_payload(size_t size);

    bool messages_;
    bool ended_ = false;
    uint32_t limit_;
    uint32_t missing_ = 0;  // of the message that has begun
    uint32_t wanted_ = 0;
};

}  // namespace hawser::detail
