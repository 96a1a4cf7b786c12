// The served device, as libibverbs shows it.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "ibcmd/protocol/adapter.hpp"

namespace hawser::ibcmd {

class VerbsDevice {
public:
    explicit VerbsDevice(const std::string& name);

    [[nodiscard]] Adapter describe() const;

    // Readable when the device has news.
    [[nodiscard]] int fd() const { return context_->async_fd; }

    // Reads the news. Throws if the device is gone.
    void read_news() const;

private:
    [[nodiscard]] AdapterPort describe_port(uint8_t number) const;

    std::unique_ptr<ibv_context, int (*)(ibv_context*)> context_{nullptr, ibv_close_device};
};

}  // namespace hawser::ibcmd
