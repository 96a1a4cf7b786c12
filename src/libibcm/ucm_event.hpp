// An event, with the storage that it points into.
#pragma once

#include <infiniband/cm.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "common/kernel/ucm_commands.hpp"
#include "libibcm/comm_id.hpp"

namespace hawser::ibcm {

const char* event_name(unsigned type);

class UcmEvent : public ib_cm_event {
public:
    UcmEvent();

    // The command that fills this event's buffers.
    kernel::ucm::GetEvent command();

    // A request is about its new id but counts against the listener; otherwise the two are one.
    void deliver(const ib_ucm_event_resp& reply, ib_cm_id& subject, std::shared_ptr<CommId> counted);
    void acknowledge();

    // Only hawser-ibcmd gives these.
    [[nodiscard]] const std::optional<kernel::ucm::EventDetails>& details() const { return details_; }

private:
    void read_parameters(const ib_ucm_event_resp& reply);
    void read_req(const ib_ucm_req_event_resp& from, uint32_t present);
    void read_rep(const ib_ucm_rep_event_resp& from);
    void point_at_info(uint32_t present, void*& info, uint8_t& length);

    std::shared_ptr<CommId> counted_;
    pid_t process_ = ::getpid();
    unsigned type_ = 0;
    std::optional<kernel::ucm::EventDetails> details_;
    ibv_sa_path_rec primary_path_{};
    ibv_sa_path_rec alternate_path_{};
    // Aligned as malloc would, since programs cast these to structs of their own.
    alignas(std::max_align_t) uint8_t data_[UINT8_MAX]{};
    alignas(std::max_align_t) uint8_t info_[UINT8_MAX]{};
};

}  // namespace hawser::ibcm
