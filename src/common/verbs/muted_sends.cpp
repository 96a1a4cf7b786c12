#include "common/verbs/muted_sends.hpp"

namespace hawser::verbs {

int post_send_muted(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
    const base::MutedSignal muted{SIGPIPE};
    return ibv_post_send(qp, first, refused);
}

}  // namespace hawser::verbs
