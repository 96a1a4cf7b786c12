// Needs root: it cuts the network, and removes a device.
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "links/meshes.hpp"
#include "support/netem.hpp"

using namespace hawser;
using namespace hawser::test;

namespace {

constexpr NodeId node_count = 5;
constexpr unsigned most_runs = 8;
constexpr unsigned most_numbers = 1 << 15;

// What a run of a node has done, in memory that survives its killing.
struct Diary {
    std::atomic<unsigned> sent[node_count];
    std::atomic<unsigned> flushed[node_count];  // it was told that this many are confirmed or handed back
    std::atomic<unsigned> heard[node_count];
    std::atomic<unsigned> downs;
    std::atomic<unsigned> restarts;
    std::atomic<bool> up[node_count];
    std::atomic<bool> finished;
    std::atomic<uint8_t> arrived[node_count][most_numbers];  // written by the receivers
    std::atomic<uint8_t> handed_back[node_count][most_numbers];
};

struct Diaries {
    Diary runs[most_runs];
    std::atomic<bool> winding_up;
    std::atomic<bool> leaving;
};

struct Numbered {
    unsigned run;
    unsigned number;
};

class Talker {
public:
    Talker(Diaries& diaries, const NodeList& nodes, NodeId self, unsigned run)
        : diaries_(diaries), own_(diaries.runs[run]), run_(run) {
        const auto link = LinkOptions{}.peer_timeout(1500ms);
        mesh_ = Mesh::join(loop_, nodes, self, ample, MeshOptions{}.link(link).queue_size(32 << 10)).get();
        mesh_.on_event([this](const MeshEvent& event) { note(event); });
    }

    void talk() {
        for (; !diaries_.winding_up; loop_.run(40ms)) {
            for (NodeId node = 0; node < node_count; ++node) {
                send_some(node);
            }
        }
        for (NodeId node = 0; node < node_count; ++node) {
            mesh_.flush(node, 90s).get();
            own_.flushed[node] = own_.sent[node].load();
        }
        for (own_.finished = true; !diaries_.leaving;) {
            loop_.run(40ms);
        }
        mesh_.close(ample).get();
    }

private:
    void send_some(NodeId node) {
        for (int burst = 0; burst < 3 && own_.sent[node] < most_numbers; ++burst) {
            const Numbered head{run_, own_.sent[node]};
            std::string text{Bytes::of(head).chars()};
            if (!mesh_.post(node, text.append(filling(head)))) {
                break;
            }
            ++own_.sent[node];
        }
        if (!std::exchange(flushing_[node], true)) {
            mesh_.flush(node, forever)
                .then([this, node, sent = own_.sent[node].load()](const Result<>& flushed) {
                    flushing_[node] = false;
                    own_.flushed[node] =
                        flushed ? std::max(sent, own_.flushed[node].load()) : own_.flushed[node].load();
                });
        }
    }

    static std::string filling(Numbered head) {
        return std::string(head.number % 32 == 0 ? 5000 : head.number % 200, static_cast<char>(head.number));
    }

    void note(const MeshEvent& event) {
        if (event.kind == Kind::up || event.kind == Kind::down) {
            assert_int_not_equal(own_.up[event.node].exchange(event.kind == Kind::up),
                                 event.kind == Kind::up);
            own_.downs += event.kind == Kind::down ? 1 : 0;
            own_.restarts += event.restarted ? 1 : 0;
            return;
        }
        const Numbered head = *reinterpret_cast<const Numbered*>(event.message.data());
        assert_true(event.message.chars().substr(sizeof head) == filling(head));
        if (event.kind == Kind::unconfirmed) {
            ++own_.handed_back[event.node][head.number];
            return;
        }
        // Only a run that has missed the start may begin in the middle.
        unsigned& next = next_[head.run];
        assert_true(head.number == next || (next == 0 && run_ >= node_count));
        next = head.number + 1;
        ++diaries_.runs[head.run].arrived[mesh_.self()][head.number];
        ++own_.heard[event.node];
    }

    Diaries& diaries_;
    Diary& own_;
    unsigned run_;
    std::array<unsigned, most_runs> next_{};
    std::array<bool, node_count> flushing_{};
    Loop loop_;
    Mesh mesh_;
};

class FiveNodes {
public:
    void start(NodeId node) {
        const unsigned run = runs_++;
        current_[node] = &diaries_.runs[run];
        children_[node].emplace([&] { Talker{diaries_, nodes_, node, run}.talk(); });
    }

    void kill(NodeId node) { children_[node].reset(); }
    Diary& diary(NodeId node) { return *current_[node]; }

    void await(const char* what, const std::function<bool()>& condition) {
        if (!eventually(condition, 90s)) {
            fail_test("no %s after %u starts:%s", what, runs_, states().c_str());
        }
    }

    // Until each live node has heard more from each, itself included.
    void await_traffic() {
        for (NodeId to = 0; to < node_count; ++to) {
            std::array<unsigned, node_count> before{};
            std::copy_n(diary(to).heard, node_count, before.begin());
            for (NodeId from = 0; from < node_count; ++from) {
                await("traffic", [&] {
                    return !children_[to] || !children_[from] || diary(to).heard[from] > before[from];
                });
            }
        }
    }

    void wind_up() {
        diaries_.winding_up = true;
        for (NodeId node = 0; node < node_count; ++node) {
            await("finish", [&] { return diary(node).finished.load(); });
        }
        diaries_.leaving = true;
        for (std::optional<Child>& child : children_) {
            child->join();
        }
    }

    // Returns how many messages came back.
    unsigned audit() {
        unsigned arrived = 0;
        unsigned handed_back = 0;
        for (const Diary& run : diaries_.runs) {
            for (NodeId to = 0; to < node_count; ++to) {
                const unsigned flushed = run.flushed[to];  // first, since the nodes may still be talking
                for (unsigned number = 0; number < run.sent[to]; ++number) {
                    const unsigned arrivals = run.arrived[to][number];
                    const unsigned returns = run.handed_back[to][number];
                    assert_true(arrivals <= 1 && returns <= 1);
                    assert_true(arrivals + returns > 0 || number >= flushed);
                    arrived += arrivals;
                    handed_back += returns;
                }
                assert_true(!run.finished || run.flushed[to] == run.sent[to]);
            }
        }
        printf("%u messages arrived and %u came back\n", arrived, handed_back);
        return handed_back;
    }

private:
    std::string states() {
        std::string text;
        for (NodeId node = 0; node < node_count; ++node) {
            text += "\nnode " + std::to_string(node) + " has heard";
            for (NodeId peer = 0; peer < node_count; ++peer) {
                text += " " + std::to_string(diary(node).heard[peer]) + (diary(node).up[peer] ? " (up)" : "");
            }
        }
        return text;
    }

    Diaries& diaries_ = *static_cast<Diaries*>(
        mmap(nullptr, sizeof(Diaries), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    NodeList nodes_ = fresh_nodes(node_count);
    std::array<std::optional<Child>, node_count> children_;
    std::array<Diary*, node_count> current_{};
    unsigned runs_ = 0;
};

}  // namespace

TEST_WITHIN(five_nodes_survive_cuts_kills_and_restarts, 300) {
    const Netem network{"loss 0%"};  // adding it under traffic drops packets, which 6.12 doesn't survive
    FiveNodes five;
    for (const NodeId node : {3, 0, 4, 1, 2}) {
        five.start(node);
    }
    five.await_traffic();

    const auto cut = [&] {
        Netem::change("loss 100%");
        five.await("cut",
                   [&] { return !five.diary(0).up[1] && !five.diary(3).up[4] && !five.diary(1).up[2]; });
    };
    cut();
    Netem::change("loss 0%");
    five.await_traffic();
    assert_int_equal(five.audit(), 0);
    assert_true(five.diary(0).downs > 0 && five.diary(0).restarts == 0);

    five.kill(0);  // the leader of all its links
    five.await_traffic();
    five.start(0);
    five.await_traffic();

    cut();  // so that the far side hears nothing of this death
    five.kill(4);
    five.kill(1);
    five.start(4);
    five.start(1);
    Netem::change("loss 0%");
    five.await_traffic();

    five.wind_up();
    assert_true(five.audit() > 0);
    assert_int_equal(five.diary(2).restarts, 3);
}

TEST(messages_stay_in_order_through_loss_delay_and_reordering) {
    Cluster cluster{2, MeshOptions{}.link(LinkOptions{}.connection(Options{}.ack_timeout(14)))};
    link_two(cluster);
    const Netem spoilt{"loss 3% delay 3ms 1ms reorder 10% duplicate 2%"};
    const auto text = [](int number) { return std::to_string(number) + std::string(3000, '.'); };
    for (int number = 0; number < 30; ++number) {
        cluster[0].post(1, text(number)).value();
    }
    for (int number = 0; number < 30; ++number) {
        expect_event(cluster[1], Kind::message, 0, text(number));
    }
    cluster[0].flush(ample).get();
}

TEST(a_node_comes_back_with_its_address) {
    Cluster cluster{2, MeshOptions{}.link(LinkOptions{}.peer_timeout(1s)).redial_interval(200ms)};
    const auto change = [](const std::string& how) {
        shell("ip address " + how + " 192.0.2.60/24 dev veth0");
    };
    cluster.nodes = {address_a() + (":" + std::to_string(fresh_port())), "192.0.2.60:7000"};
    change("add");
    assert_true(eventually([&] {  // the device learns of it a moment later
        return Messages::listen(cluster.loop, "192.0.2.60:0").wait().has_value();
    }));
    link_two(cluster);
    change("delete");
    expect_event(cluster[0], Kind::down, 1);
    expect_event(cluster[1], Kind::down, 0);
    cluster[0].post(1, "meanwhile").value();
    change("add");
    assert_false(expect_event(cluster[1], Kind::up, 0).restarted);
    expect_event(cluster[1], Kind::message, 0, "meanwhile");
    change("delete");
}

TEST(a_node_comes_back_with_its_device) {
    Cluster cluster{2};
    link_two(cluster);
    std::atomic<bool> plugged{false};
    const std::jthread replugging{[&] {
        replug(on_iwarp() ? "siw0" : "rxe1");
        plugged = true;
    }};
    expect_event(cluster[1], Kind::down, 0);
    cluster[1].post(0, "meanwhile").value();
    cluster.run_until([&] { return plugged.load(); });
    expect_event(cluster[0], Kind::down, 1);
    assert_false(expect_event(cluster[0], Kind::up, 1).restarted);
    expect_event(cluster[0], Kind::message, 1, "meanwhile");
    cluster.run_until([&] {
        return shell("rdma resource show cm_id | grep LISTEN || true").find(cluster.nodes[1]) !=
               std::string::npos;
    });
}
