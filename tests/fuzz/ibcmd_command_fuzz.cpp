// Commands from a client. The input is a series of records: a control byte, a command and its body.
#include <algorithm>

#include "fuzz/ibcmd_fuzzing.hpp"

using namespace hawser::ibcmd;
using namespace hawser::ibcmd::test;

namespace {

constexpr size_t record_size = 3 + sizeof ucm::ServiceRequest::body + sizeof(Path);

ucm::ServiceRequest request_from(const uint8_t* record, const Host& host) {
    ucm::ServiceRequest request;
    request.header = {record[1] == 0xff ? ucm::QueryState::name.number : record[1], record[2], 0};
    std::memcpy(request.body, record + 3, sizeof request.body);
    std::memcpy(&request.path, record + 3 + sizeof request.body, sizeof request.path);
    if ((record[0] & 8) == 0) {  // nobody would guess a GID
        std::memcpy(request.path.sgid, host.path.sgid, sizeof request.path.sgid);
        request.path.pkey = host.path.pkey;
    }
    request.alternate_path = request.path;
    return request;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    BusyPair pair;
    const ClientId stranger = *pair.server.broker.attach(2000, false);
    const Handle strangers_id = pair.server.create() + 1;
    must(pair.server.broker.execute(stranger, ucm::flatten(ucm::CreateId{})).error == 0);

    for (size_t used = 0; used < size; used += record_size) {
        uint8_t record[record_size]{};
        std::memcpy(record, data + used, std::min(record_size, size - used));
        Host& host = (record[0] & 1) != 0 ? pair.client : pair.server;
        must(host.broker.execute(host.client, request_from(record, host)).error >= 0);
        if ((record[0] & 2) == 0) {
            pair.deliver();
        }
        pair.pass(Duration{(record[0] >> 4) * 16});
        must(pair.server.broker.machine().at(strangers_id).in(IB_CM_IDLE));
    }
    pair.server.broker.detach(stranger);
    pair.check_teardown();
    return 0;
}
