#include "librdmacm/cm/ece.hpp"

#include "common/verbs/objects.hpp"

namespace hawser::cm {
namespace {

base::Status unless_unsupported(base::Status status) {
    return status.error() == EOPNOTSUPP ? base::Status{} : status;
}

base::Status set_ece_options(ibv_qp& qp, uint32_t vendor, uint32_t options) {
    ibv_ece chosen{.vendor_id = vendor, .options = options};
    return vendor == 0 ? base::Status{} : unless_unsupported(verbs::check(ibv_set_ece(&qp, &chosen)));
}

}  // namespace

base::Status Ece::read_local(ibv_qp& qp) {
    ibv_ece offered{};
    const base::Status status = verbs::check(ibv_query_ece(&qp, &offered));
    if (status) {
        local = {offered.vendor_id, offered.options};
    }
    return unless_unsupported(status);
}

base::Status Ece::apply_request(ibv_qp& qp) const {
    if (remote.vendor_id == 0) {
        return {};
    }
    return set_ece_options(qp, local.vendor_id, remote.vendor_id == local.vendor_id ? remote.attr_mod : 0);
}

base::Status Ece::apply_reply(ibv_qp& qp) const {
    if (remote.vendor_id != 0 && remote.vendor_id != local.vendor_id) {
        return base::Errno{EINVAL};  // a reply must echo our vendor
    }
    return set_ece_options(qp, local.vendor_id, remote.vendor_id != 0 ? remote.attr_mod : 0);
}

}  // namespace hawser::cm
