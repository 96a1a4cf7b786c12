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

    // Quick tests for the usual frames. True if these unchecked bytes are exactly one, or one or more, whole
    // messages or runs of stream bytes that may come now. They then need no other check, and change nothing
    // here.
    [[nodiscard]] bool is_one_plain(ByteView records) const {
        const size_t body = records.size() - record_header_size;  // wraps, and so fails, if they are too few
        return body - least_plain_ < plain_sizes_ &&
               base::load_big_endian<uint32_t>(records.data()) == plain_word_ + body;
    }
    [[nodiscard]] bool are_plain(ByteView records) const {
        while (records.size() >= record_header_size) {
            const size_t size =
                record_header_size + (base::load_big_endian<uint32_t>(records.data()) & largest_record_body);
            if (size >= records.size() || !is_one_plain(records.first(size))) {
                return is_one_plain(records);
            }
            records = records.subspan(size);
        }
        return false;
    }

private:
    RecordOrder(bool messages, uint32_t limit);
    Violation check_next(const Record& record);
    void allow_plain_records();
    Violation start_message(size_t size, bool whole);
    Violation take_payload(size_t size);

    bool messages_;
    bool ended_ = false;
    uint32_t limit_;
    uint32_t missing_ = 0;  // of the message that has begun
    uint32_t wanted_ = 0;
    size_t plain_word_;       // the header of an empty plain record
    size_t least_plain_;      // its body may have this size,
    size_t plain_sizes_ = 0;  // or one of this many from there; none while another record is due
};

}  // namespace hawser::detail
