#include "librdmacm/rsocket/bond_watch.hpp"

#include "common/base/log.hpp"
#include "common/base/text.hpp"

namespace hawser::rsocket {

base::Result<bool> address_has_moved(const cm::Id& id) {
    const SocketAddress bound{&id.route.addr.src_addr};
    if (id.verbs == nullptr || bound.family() == AF_IB) {
        return false;
    }
    const cm::IdPtr scout = HAWSER_TRY(Ticket{}.create_id(id.ps));  // nobody gets its events
    HAWSER_TRY(scout->bind(bound.with_port(0).get()));
    return scout->verbs != id.verbs || scout->port_num != id.port_num;
}

base::Status BondWatch::enrol(const std::weak_ptr<ServiceClient>& owner) {
    if (!ticket_) {
        ticket_ = HAWSER_TRY(Ticket::issue(owner));
    }
    return {};
}

void BondWatch::open(const std::weak_ptr<ServiceClient>& owner) {
    if (const base::Status subscribed = subscribe(owner); !subscribed) {
        HAWSER_LOG(info, "an rsocket can't watch for the failover of a bond: %s",
                   base::errno_text(subscribed.error()).c_str());
    }
}

base::Status BondWatch::subscribe(const std::weak_ptr<ServiceClient>& owner) {
    if (link_news_ || !HAWSER_TRY(kernel::has_bond())) {
        return {};
    }
    HAWSER_TRY(enrol(owner));
    base::Fd opened = HAWSER_TRY(kernel::open_link_news());
    PrivateFd news = HAWSER_TRY(PrivateFd::adopt(opened.release()));
    if (!ticket_.watch(news.get())) {
        return base::last_errno();
    }
    link_news_.emplace(std::move(news));
    plan_first_check();  // it may just have happened
    return {};
}

void BondWatch::start_checks(const std::weak_ptr<ServiceClient>& owner) {
    if (enrol(owner)) {
        plan_first_check();
    }
}

void BondWatch::on_wake() {
    if (!link_news_) {
        return;
    }
    if (kernel::read_link_news(link_news_->get())) {
        plan_first_check();
    }
    static_cast<void>(ticket_.watch(link_news_->get()));  // only the first watch can fail
}

void BondWatch::plan_first_check() {
    checks_.start_series();
    ticket_.call_at(checks_.next());
}

}  // namespace hawser::rsocket
