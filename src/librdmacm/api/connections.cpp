// Entry points for making and ending connections.
#include "librdmacm/api/entry.hpp"

using namespace hawser;
using namespace hawser::rdmacm;

namespace {

Call call_with(const char* name, Step step, rdma_cm_id* id, const rdma_conn_param* parameters) {
    return {name, step, id, nullptr, nullptr, parameters != nullptr ? parameters->private_data_len : 0U};
}

}  // namespace

HAWSER_EXPORT int rdma_listen(rdma_cm_id* id, int backlog) {
    return enter_id({__func__, Step::listen, id}, [&](cm::Id& self) { return self.listen(backlog); });
}

HAWSER_EXPORT int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
    return enter_id({.name = __func__, .step = Step::accept, .id = listen, .polls = true},
                    [&](cm::Id& self) { return produce(id, [&] { return self.next_request(); }); });
}

HAWSER_EXPORT int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return enter_id(call_with(__func__, Step::connect, id, conn_param),
                    [&](cm::Id& self) { return self.connect(conn_param); });
}

HAWSER_EXPORT int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
    return enter_id(call_with(__func__, Step::accept, id, conn_param),
                    [&](cm::Id& self) { return self.accept(conn_param); });
}

HAWSER_EXPORT int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
    return enter_id({__func__, Step::reject, id, nullptr, nullptr, private_data_len},
                    [&](cm::Id& self) { return self.reject(private_data, private_data_len); });
}

HAWSER_EXPORT int rdma_reject_ece(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
    return enter_id({__func__, Step::reject, id, nullptr, nullptr, private_data_len}, [&](cm::Id& self) {
        return self.reject(private_data, private_data_len, cm::RejectReason::vendor_option);
    });
}

HAWSER_EXPORT int rdma_establish(rdma_cm_id* id) {
    return enter_id({__func__, Step::connect, id}, [](cm::Id& self) { return self.establish(); });
}

HAWSER_EXPORT int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
    return enter_id({__func__, Step::other, id}, [&](cm::Id& self) -> base::Status {
        return self.notify(HAWSER_TRY(checked_enum<IBV_EVENT_WQ_FATAL>(event)));
    });
}

HAWSER_EXPORT int rdma_disconnect(rdma_cm_id* id) {
    return enter_id({__func__, Step::disconnect, id}, [](cm::Id& self) { return self.disconnect(); });
}

HAWSER_EXPORT int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
    return enter_id({__func__, Step::other, id}, [&](cm::Id& self) { return self.set_local_ece(*ece); }, ece);
}

HAWSER_EXPORT int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
    const auto body = [&](cm::Id& self) -> base::Status {
        *ece = HAWSER_TRY(self.remote_ece());
        return {};
    };
    return enter_id({__func__, Step::other, id}, body, ece);
}
