// The faults that can be seen in the kernel's stack, a device or a port.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/diagnose/diagnose.hpp"
#include "common/diagnose/topology.hpp"

namespace hawser::diagnose {

// explain(), on a picture already taken. An empty one gives what the failure shows by itself.
Diagnosis explain(const Failure& failure, const Machine& machine);

// `status` is an EAI_ code, or 0 if the name service did not answer.
Diagnosis look_up_fault(std::string_view name, int status);

// What keeps every program from RDMA: modules, devices, /dev/infiniband/rdma_cm.
std::optional<Diagnosis> stack_fault(const Machine& machine);

// What keeps this process from opening the device.
std::optional<Diagnosis> device_fault(const Machine& machine, const kernel::DeviceRecord& device);

// A port that is not active, or whose interface is down.
std::optional<Diagnosis> port_fault(const Machine& machine, const Port& port);

// A port that binds and resolves, but whose connection messages can't be sent.
std::optional<Diagnosis> mute_port(const Machine& machine, const Port& port);

// For a Soft-RoCE port that sends no connection messages. `evidence` says how that is known.
Diagnosis stalled_port(const Port& port, const char* evidence);

// For a port that no address leads to.
Diagnosis unaddressed_port(const Machine& machine, const Port& port);

// `subject` is what the interface takes down with it.
std::optional<Diagnosis> interface_fault(const kernel::Interface& interface, const std::string& subject);

std::string port_text(const Port& port);  // "port 1 of rxe0"

// The commands, in backquotes, that add a Soft-RoCE device and that put one on another interface.
std::string soft_roce_command(const Machine& machine, const std::string& interface);
std::string soft_roce_move_command(const Port& port, const std::string& interface);

}  // namespace hawser::diagnose
