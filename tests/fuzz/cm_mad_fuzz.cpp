// MADs from a peer. The input is a series of records: a control byte and 256 bytes.
#include <algorithm>

#include "fuzz/ibcmd_fuzzing.hpp"

using namespace hawser::ibcmd;
using namespace hawser::ibcmd::test;

namespace {

// Nobody would guess comm ids or GIDs, so most records are given those of a live id.
void aim(CmMessage& message, const IdState& id, const Host& host) {
    const auto fill_in = [&](auto& body) {
        if constexpr (requires { body.receiver; }) {
            body.sender = id.terms.remote_id != 0 ? id.terms.remote_id : body.sender;
            body.receiver = id.local_id;
        } else if constexpr (requires { body.primary; }) {
            body.service_id = service_id;
            body.pkey = 0xffff;
            body.primary.receiver_gid = port_gid(host.number, 1);
        } else if constexpr (requires { body.status; }) {
            body.request = id.local_id;
        } else {
            body.service_id = service_id;
        }
        if constexpr (requires { body.receiver_qpn; }) {
            body.receiver_qpn = id.terms.local_qpn;
        }
        if constexpr (requires { body.path; }) {
            body.path.receiver_gid = port_gid(host.number, 2);
        }
    };
    std::visit(fill_in, message.body);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    BusyPair pair;
    for (std::span<const uint8_t> rest{data, size}; !rest.empty();) {
        const uint8_t control = rest[0];
        const auto bytes = rest.subspan(1, std::min(rest.size() - 1, sizeof(Mad)));
        rest = rest.subspan(1 + bytes.size());
        Host& host = (control & 1) != 0 ? pair.client : pair.server;
        host.broker.receive(host.arrival(), bytes);

        Mad mad{};
        std::copy(bytes.begin(), bytes.end(), mad.begin());
        const uint8_t header[] = {1, standard_class, class_version, send_method};
        std::copy(std::begin(header), std::end(header), mad.begin());
        if (std::optional<CmMessage> message = decode(mad, standard_class)) {
            const Mad canonical = encode(*message, standard_class);
            must(encode(*decode(canonical, standard_class), standard_class) == canonical);
            aim(*message, host.broker.machine().at(1 + ((control >> 1) & 7U) % BusyPair::ids_on_each_side),
                host);
            host.receive(*message);
        }
        pair.pass(Duration{(control >> 4) * 16});
    }
    pair.check_teardown();
    return 0;
}
