// Which data record may follow which. Does no I/O.
//
// Every record passes through here when it arrives, so the readers can trust their order and sizes.
#pragma once

#include "libhawser/link/frame.hpp"

namespace hawser::detail {

class RecordOrder {
public:
    static RecordOrder of_stream() { return RecordOrder{false, 0}; }
    static RecordOrder of_messages(uint32_t limit) { return RecordOrder{true, limit}; }

    Violation check(const Record& record);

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
