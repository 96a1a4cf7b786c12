#include "libhawser/link/send_queue.hpp"

namespace hawser::detail {

void SendQueue::start(CarrierConnection& carrier, BufferPool& send_buffers) {
    posted_.reserve(send_queue_depth);
    carrier_ = &carrier;
    send_buffers_ = &send_buffers;
    copies_frames_up_to_ = carrier.traits().copies_frames_up_to;
}

void SendQueue::stop() {
    carrier_ = nullptr;
    batched_ = copied_count_ = 0;
    done_ = added_;
}

}  // namespace hawser::detail
