// A picture of this machine, and the faults that can be seen in it. Only survey() does I/O.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/diagnose.hpp"
#include "kernel/inventory.hpp"
#include "kernel/network.hpp"

namespace hawser::diagnose {

struct Machine {
    kernel::Inventory rdma;
    std::vector<std::string> provided;  // the devices for which libibverbs has a driver
    std::vector<std::string> stalled;   // the Soft-RoCE devices whose management QP has failed
    std::vector<kernel::Interface> interfaces;
    kernel::LockedMemory memory;
    std::optional<base::Result<unsigned>> route;  // the interface towards the peer, if there is a peer
};

bool is_loopback(const sockaddr* address);

Machine survey(const sockaddr* local = nullptr, const sockaddr* peer = nullptr);

// explain(), on a picture already taken.
Diagnosis explain(const Failure& failure, const Machine& machine);

// explain(), for a machine that is known to have no fault.
Diagnosis explain_without_survey(const Failure& failure);

// `status` is an EAI_ code, or 0 if the name service did not answer.
Diagnosis look_up_fault(std::string_view name, int status);

// What keeps every program from RDMA: modules, devices, /dev/infiniband/rdma_cm.
std::optional<Diagnosis> stack_fault(const Machine& machine);

// What keeps this process from opening the device.
std::optional<Diagnosis> device_fault(const Machine& machine, const kernel::DeviceRecord& device);

// A port that is not active, whose interfaces are down, or that can no longer make connections.
std::optional<Diagnosis> port_fault(const Machine& machine, const kernel::DeviceRecord& device,
                                    const kernel::PortRecord& port);

// A port that no IP address leads to.
std::optional<Diagnosis> unaddressed_port(const Machine& machine, const kernel::DeviceRecord& device,
                                          const kernel::PortRecord& port);

// What is wrong on this side of the way from `local` to `peer`. Either may be null.
std::optional<Diagnosis> way_fault(const Machine& machine, const sockaddr* local, const sockaddr* peer);

// `wanted` is the size that was refused, or 0.
Diagnosis locked_memory_fault(const kernel::LockedMemory& memory, size_t wanted);

// The addresses that lead to the port, leaving out link-local ones.
std::vector<std::string> port_addresses(const Machine& machine, const kernel::PortRecord& port);

}  // namespace hawser::diagnose
