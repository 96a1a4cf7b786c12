#include "libhawser/transfer/one_sided.hpp"

namespace hawser::detail {
namespace {

constexpr size_t most_offers = 1024;

Step step_of(const Transfer::Plan& plan) {
    return plan.kind == WorkRequest::Kind::read ? Step::read : Step::write;
}

}  // namespace

OneSided::OneSided(Link& link)
    : link_(link),
      searches_(link.reactor(), Step::wait,
                [this](Search& search, std::errc why) {
                    searches_.finish(search, interruption_error(why, link_.site(Step::wait)));
                }),
      moves_(link.reactor(), Step::write, [this](Move& move, std::errc why) { interrupt(move, why); }) {}

Result<> OneSided::offer(uint32_t name, const RegionState* region) noexcept {
    const Site site = link_.site(Step::send);
    link_.end_if_inherited();
    if (link_.ended()) {
        return link_.failure(Step::send);
    }
    if (region == nullptr || !region->belongs_to(link_.regions().get())) {
        return make_error(std::errc::invalid_argument, site,
                          "the region is empty, or belongs to another link",
                          "make it with this stream's allocate() or expose()");
    }
    if ((offered_.size() >= most_offers && !offered_.contains(name)) ||
        link_.control_waiting() >= Link::most_control_waiting) {
        return make_error(std::errc::no_buffer_space, site,
                          "1024 regions are on offer, or the peer has not taken in the earlier offers");
    }
    return or_out_of_memory(Step::send, [&]() -> Result<> {
        offered_[name] = region;
        link_.regions()->on_region_gone = [this](const RegionState& gone) { withdraw(gone); };
        const RemoteMemory start = region->registration().remote();
        link_.send_control(SmallRecord{Offer{name, static_cast<uint32_t>(region->access()), start.address,
                                             region->registration().bytes().size(), start.key}});
        return {};
    });
}

void OneSided::withdraw(const RegionState& region) {
    std::erase_if(offered_, [&](const auto& offered) {
        if (offered.second == &region) {
            link_.send_control(SmallRecord{RecordType::withdraw, offered.first});
        }
        return offered.second == &region;
    });
}

Violation OneSided::on_record(const Record& record) {
    if (record.type == RecordType::withdraw) {
        peer_offers_.erase(record.number());
        return nullptr;
    }
    const Offer offer = decode_offer(record);
    if (offer.access > static_cast<uint32_t>(RemoteAccess::read_write) ||
        offer.size > UINT64_MAX - offer.address) {
        return "an offer that makes no sense";
    }
    if (peer_offers_.size() >= most_offers && !peer_offers_.contains(offer.name)) {
        return "more than 1024 offers";
    }
    const RemoteRegion region{
        {offer.address, offer.key}, offer.size, static_cast<RemoteAccess>(offer.access)};
    peer_offers_[offer.name] = region;
    searches_.for_each([&](Search& search) {
        if (search.name == offer.name) {
            searches_.finish(search, region);
        }
    });
    return nullptr;
}

Operation<RemoteRegion> OneSided::find(uint32_t name, const Until& until) {
    return start_operation<RemoteRegion>(link_.reactor(), Step::wait, [&](auto& promise) -> Result<> {
        if (const auto found = peer_offers_.find(name); found != peer_offers_.end()) {
            promise.complete(found->second);
        } else if (link_.ended()) {
            return link_.failure(Step::wait);
        } else {
            searches_.push(promise, until).name = name;
        }
        return {};
    });
}

// The stripes' offset is the one within the region.
Result<> OneSided::check(const Transfer::Plan& plan, const RemoteRegion& within) const {
    const Step step = step_of(plan);
    if (!allows(within.access, step == Step::read ? RemoteAccess::read : RemoteAccess::write)) {
        return format_error(std::errc::permission_denied, link_.site(step), {},
                            "the peer has not offered this region to %s", to_string(step));
    }
    const uint64_t offset = plan.stripes.offset;
    if (offset > within.size || plan.local.size() > within.size - offset) {
        return format_error(std::errc::result_out_of_range, link_.site(step), {},
                            "%zu bytes at offset %llu don't fit a region of %llu", plan.local.size(),
                            static_cast<unsigned long long>(offset),
                            static_cast<unsigned long long>(within.size));
    }
    const bool on_offer = std::any_of(peer_offers_.begin(), peer_offers_.end(), [&](const auto& offer) {
        return offer.second.start.key == within.start.key;
    });
    if (!on_offer) {
        return make_error(std::errc::bad_address, link_.site(step), "the peer has withdrawn this region");
    }
    return {};
}

Operation<> OneSided::transfer(const Transfer::Plan& plan, const RemoteRegion* within, const Until& until) {
    const Step step = step_of(plan);
    return start_operation<void>(link_.reactor(), step, [&](Promise<>& promise) -> Result<> {
        if (link_.ended()) {
            return link_.failure(step);
        }
        if (link_.closing()) {
            return make_error(std::errc::broken_pipe, link_.site(step), "the link is being closed");
        }
        if (until.stop_token().stop_requested()) {
            return interruption_error(std::errc::operation_canceled, link_.site(step));
        }
        if (moves_.size() >= link_.settings().max_waiting) {
            return format_error(std::errc::no_buffer_space, link_.site(step),
                                "wait for them, or raise max_waiting",
                                "%zu reads and writes are under way already", moves_.size());
        }
        if (within != nullptr) {
            HAWSER_CHECK(check(plan, *within));
        }
        Move& move = moves_.push(promise, until);
        link_.start_transfer(move.transfer, plan);
        review(move);
        return {};
    });
}

// Finishes it if the device is done with it. `why` is for one that was stopped.
bool OneSided::review(Move& move, std::errc why) {
    const Transfer& transfer = move.transfer;
    if (!transfer.finished()) {
        return false;
    }
    if (transfer.whole()) {
        moves_.finish(move, Result<>{});
        return true;
    }
    const Step step = step_of(transfer.plan);
    const bool interrupted = move.overdue || !link_.ended();
    const Error error = transfer.error ? *transfer.error
                        : interrupted  ? interruption_error(why, link_.site(step))
                                       : link_.failure(step);
    moves_.finish(move, with_transferred(error, transfer.done));
    return true;
}

void OneSided::interrupt(Move& move, std::errc why) {
    move.transfer.stop();
    if (move.transfer.busy()) {
        if (move.allow_grace(why)) {
            return;
        }
        link_.break_for_interruption(step_of(move.transfer.plan));
    }
    move.overdue = true;
    review(move, why);
    link_.look_soon();
}

void OneSided::advance() {
    while (!moves_.empty() && review(*moves_.front())) {
    }
    if (link_.ended()) {
        searches_.finish_all(link_.failure(Step::wait));
    }
}

}  // namespace hawser::detail
