// Entry points for the list of devices.
#include "librdmacm/api/entry.hpp"

using namespace hawser;
using namespace hawser::rdmacm;

namespace {

// The program gets `slots` from the second on. The first leads back here.
struct DeviceList {
    std::vector<cm::DeviceUse> uses;
    std::vector<ibv_context*> slots;
};

base::Result<ibv_context**> list_devices(int& count) {
    auto list = std::make_unique<DeviceList>(HAWSER_TRY(cm::Process::get().use_all_devices()));
    list->slots.push_back(reinterpret_cast<ibv_context*>(list.get()));
    for (const cm::DeviceUse& device : list->uses) {
        list->slots.push_back(device->context());
    }
    list->slots.push_back(nullptr);
    count = static_cast<int>(list->uses.size());
    return &list.release()->slots[1];
}

}  // namespace

HAWSER_EXPORT ibv_context** rdma_get_devices(int* num_devices) {
    int unwanted = 0;
    int& count = num_devices != nullptr ? *num_devices : unwanted;
    count = 0;
    return enter({__func__, Step::open}, [&] { return list_devices(count); });
}

HAWSER_EXPORT void rdma_free_devices(ibv_context** list) {
    enter_quietly(list, [&] { delete reinterpret_cast<DeviceList*>(list[-1]); });
}
