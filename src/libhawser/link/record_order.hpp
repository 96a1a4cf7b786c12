// Which data record may follow which. Does no I/O.
//
// Every record passes through here when it arrives, so the readers can trust their order and sizes.
#pragma once

#include "libhawser/link/frame.hpp"

namespace hawser::transport {

class Grammar {
public:
    static Grammar of_stream() { return Grammar{false, 0}; }
    static Grammar of_messages(uint32_t limit) { return Grammar{true, limit}; }

    Violation check(const Record& record);

private:
    Grammar(bool messages, uint32_t limit) : messages_(messages), limit_(limit) {}
    Violation start_message(size_t size, bool whole);
    Violation take_payload(size_t size);

    bool messages_;
    bool ended_ = false;
    uint32_t limit_;
    uint32_t missing_ = 0;  // of the message that has begun
    uint32_t wanted_ = 0;
};

}  // namespace hawser::transport
