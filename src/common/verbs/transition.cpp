#include "common/verbs/transition.hpp"

#include <sys/sdt.h>

#include <cstring>
#include <iterator>

#include "common/base/c_enum.hpp"
#include "common/base/log.hpp"
#include "common/verbs/kernel_formats.hpp"
#include "common/verbs/objects.hpp"

namespace hawser::verbs {
namespace {

const char* state_name(unsigned state) {
    constexpr const char* names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return state < std::size(names) ? names[state] : "?";
}

}  // namespace

Transition Transition::to(ibv_qp_state state) {
    return {{.qp_state = state}, IBV_QP_STATE};
}

Transition Transition::from_kernel(const ib_uverbs_qp_attr& answer) {
    Transition transition{.mask = static_cast<int>(answer.qp_attr_mask)};
    ibv_copy_qp_attr_from_kern(&transition.attributes, &answer);
    base::set_number(transition.attributes.qp_state, answer.qp_state);
    return transition;
}

void Transition::absorb_init(const Transition& init) {
    attributes.qp_access_flags = init.attributes.qp_access_flags;
    attributes.pkey_index = init.attributes.pkey_index;
    mask |= init.mask & (IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX);
}

base::Status Transition::apply(ibv_qp& qp) const {
    ibv_qp_attr writable = attributes;
    const base::Status status = check(ibv_modify_qp(&qp, &writable, mask));
    const char* state = state_name(base::number_of(attributes.qp_state));
    DTRACE_PROBE3(hawser, transition, qp.qp_num, state, status.error());
    char text[128];
    HAWSER_LOG(debug, "transition of QP %u to %s: %s", qp.qp_num, state,
               status ? "done" : ::strerror_r(status.error(), text, sizeof text));
    return status;
}

}  // namespace hawser::verbs
