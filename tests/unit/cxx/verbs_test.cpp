#include <vector>

#include "common/verbs/domain_pool.hpp"
#include "support/test.hpp"

using namespace hawser;

TEST(pinned_sizes_follow_the_page_size) {
    const auto at = [](uintptr_t address) { return reinterpret_cast<const void*>(address); };
    assert_int_equal(verbs::pinned_size(at(0x10200), 1, 4096), 4096);
    assert_int_equal(verbs::pinned_size(at(0x10200), 1, 65536), 65536);
    assert_int_equal(verbs::pinned_size(at(0x10000), 65536, 65536), 65536);
    assert_int_equal(verbs::pinned_size(at(0x1ffff), 2, 65536), 131072);
}

TEST(only_scarce_domains_have_a_budget) {
    ibv_device listed{};
    const ibv_context device{.device = &listed};
    const auto budget = [&](int domains) {
        return verbs::Traits::of(device, {.max_pd = domains}).domain_budget;
    };
    assert_int_equal(budget(16384), 0);
    assert_int_equal(budget(1024), 16);
    assert_int_equal(budget(8), 1);
}

TEST(a_pool_spreads_connections_evenly_and_forgets_unused_domains) {
    verbs::DomainPool<int> pool;
    verbs::Traits traits;
    traits.domain_budget = 3;
    int made = 0;
    const auto take = [&] {
        return *pool.take(
            traits, [&]() -> base::Result<std::shared_ptr<int>> { return std::make_shared<int>(++made); });
    };
    std::vector<std::shared_ptr<int>> held;
    while (held.size() < 12) {
        held.push_back(take());
    }
    assert_int_equal(made, 3);
    for (const auto& domain : held) {
        assert_int_equal(domain.use_count(), 4);
    }
    held.clear();
    assert_int_equal(*take(), 4);
}
